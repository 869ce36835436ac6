"""Without a cluster these tests fail; they never skip."""

from types import SimpleNamespace

import pytest

from tests.cluster.cluster import (
    CLAIM,
    NEVER_STARTS,
    OPERATOR_NAMESPACE,
    SHARED_JOB,
    TWO_PODS,
    apply,
    core_object,
    delete_jobs,
    held_after,
    kubectl,
    operator_log,
    submit,
)
from tests.cluster.installation import await_operator, install
from tests.samples import merged, sample_rows, write_csv
from tests.waiting import until

NEIGHBOUR = "finetune-test-neighbour"


def pytest_addoption(parser):
    parser.addoption("--operator-image")
    parser.addoption("--workloads-image")
    parser.addoption("--ray-image", default="localhost/finetune-ray-only:test")
    parser.addoption("--storage-class", help="a ReadWriteMany class; without it, a folder on the one node")


@pytest.fixture(scope="session")
def workloads_image(pytestconfig):
    image = pytestconfig.getoption("workloads_image", None)
    assert image, "run these through `make test-cluster`"
    return image


@pytest.fixture(scope="session", autouse=True)
def installed(pytestconfig, workloads_image, samples):
    option = pytestconfig.getoption
    install(option("operator_image"), workloads_image, samples, option("storage_class"))


@pytest.fixture(autouse=True)
def clean_slate(request):
    failures = request.session.testsfailed
    yield
    if request.session.testsfailed > failures:
        print(kubectl("get", "ftj", "-o", "yaml"), kubectl("get", "pods,rayjobs,workloads"))
        print(*operator_log().splitlines()[-10:], sep="\n")
    delete_jobs(but=SHARED_JOB if SHARED_JOB in request.fixturenames else "none")


@pytest.fixture(scope="session")
def undisturbed(installed, tmp_path_factory):
    """What is seen of `TWO_PODS` when nothing befalls it, while another job waits for its place.

    Spaces make its data large enough to be encoded on both pods. They change no token, so the jobs that read
    the small file must end with the same weights.
    """
    large = tmp_path_factory.mktemp("large") / "large.csv"
    write_csv(large, [(text + " " * 700_000, label) for text, label in sample_rows(100)])
    kubectl("cp", str(large), "shell:/storage/")
    changes = merged(TWO_PODS, {"data": {"train": f"{CLAIM}large.csv"}, "compute": {"memory": "4Gi"}})
    job, seen = submit("1.undisturbed-" + "x" * 60, **changes, **held_after(60)), SimpleNamespace()
    job.until_training(steps=60)
    second = submit("second", **NEVER_STARTS)
    seen.running = job.until(lambda status: "checkpoint" in status)
    seen.waiting = second.until(lambda status: status.get("queuePosition"))
    seen.pods = [len(pods) for pods in (job.pods("head"), job.pods("worker"), second.pods())]

    job.release()
    kubectl("wait", "--for=condition=Succeeded", f"ftj/{job.name}", "--timeout=240s")
    second.until_phase("Starting")
    job.until_no_pods()
    seen.name, seen.status, seen.events, seen.weights = job.name, job.status, job.events(), job.weights()
    seen.table = kubectl("get", "ftj", job.name)

    job.patch(ttlSecondsAfterFinished=1)
    until(lambda: kubectl("get", "ftj", job.name, check=False).returncode)
    delete_jobs()
    return seen


@pytest.fixture
def operator_switch():
    """Turns the operator off and on. It is on again after the test."""

    def switch(on):
        kubectl("scale", "deployment/finetune-operator", f"--replicas={2 * on}", namespace=OPERATOR_NAMESPACE)
        if on:
            await_operator()
        else:
            kubectl("delete", "pods", "--all", "--grace-period=1", namespace=OPERATOR_NAMESPACE)

    yield switch
    switch(True)


@pytest.fixture
def neighbour():
    """Another tenant's namespace."""
    apply(core_object("Namespace", NEIGHBOUR))
    until(lambda: kubectl("get", "serviceaccount", "default", namespace=NEIGHBOUR, check=False).stdout)
    yield NEIGHBOUR
    kubectl("delete", "ftj,pods", "--all", namespace=NEIGHBOUR)
