"""Without a cluster these tests fail; they never skip."""

import pytest

from tests.cluster.cluster import OPERATOR_NAMESPACE, TWO_PODS, get, kubectl, operator_log, submit
from tests.cluster.installation import await_operator, install
from tests.waiting import until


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
    kubectl("delete", "ftj", "--all")
    until(lambda: not get("pods,rayjobs", "-l", "finetune.dev/job")["items"], 120, 0.5)


@pytest.fixture(scope="session")
def undisturbed(installed):
    """The weights that `TWO_PODS` ends with."""
    job = submit("undisturbed", **TWO_PODS)
    job.until_phase("Succeeded")
    job.until_no_pods()
    return job.weights()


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
