"""Jobs whose model, data and output are on S3, served by SeaweedFS in a pod."""

import base64
import json
import shutil

import pytest

from tests.cluster.cluster import CONFINED, NAMESPACE, apply, held_after, in_shell, kubectl, submit
from tests.cluster.test_preemption import preempt
from tests.samples import merged, task_changes
from tests.services.servers import S3_IDENTITIES, S3_KEYS, seaweed_options
from tests.waiting import until

PORTS = range(8333, 8341)
ENVIRONMENT = S3_KEYS | {"AWS_ENDPOINT_URL": f"http://s3.{NAMESPACE}.svc:{PORTS[0]}"}
ON_S3 = {"output": "s3://team/runs", "secrets": ["s3"]}


def with_s3(statement):
    variables = [f"{name}={value}" for name, value in ENVIRONMENT.items()]
    return in_shell("env", *variables, "python", "-c", f"import s3fs; s3 = s3fs.S3FileSystem(); {statement}")


def read(address):
    return base64.b64decode(with_s3(f"import base64; print(base64.b64encode(s3.cat({address!r})).decode())"))


@pytest.fixture(scope="module", autouse=True)
def object_store(workloads_image):
    kubectl("cp", shutil.which("weed"), "shell:/storage/weed")
    container = {
        "name": "s3",
        "image": workloads_image,
        "command": ["sh", "-c", 'echo "$IDENTITIES" >/tmp/s3.json && exec /storage/weed "$@"', "-"],
        "args": seaweed_options("/tmp", PORTS, s3_host="0.0.0.0"),
        "env": [{"name": "IDENTITIES", "value": S3_IDENTITIES}],
        "readinessProbe": {"tcpSocket": {"port": PORTS[0]}, "periodSeconds": 1},
        "volumeMounts": [{"name": "storage", "mountPath": "/storage"}],
        "securityContext": CONFINED,
    }
    volumes = [{"name": "storage", "persistentVolumeClaim": {"claimName": "storage"}}]
    named = {"apiVersion": "v1", "metadata": {"name": "s3", "labels": {"app": "s3"}}}
    apply(
        named | {"kind": "Pod", "spec": {"containers": [container], "volumes": volumes}},
        named | {"kind": "Service", "spec": {"selector": {"app": "s3"}, "ports": [{"port": PORTS[0]}]}},
        named | {"kind": "Secret", "stringData": ENVIRONMENT},
    )
    kubectl("wait", "pod/s3", "--for=condition=Ready", "--timeout=120s")
    until(lambda: kubectl("get", "endpoints", "s3", "-o", "jsonpath={.subsets[*].addresses}"))
    names = ["model", "train.csv", "dev.csv"]
    with_s3(f"s3.mkdir('team'); [s3.put('/storage/' + n, 'team/' + n, True) for n in {names}]")
    yield
    kubectl("delete", "pod,service,secret", "s3", "--grace-period=1")


def test_a_sweep_runs_a_trial_on_each_pod_and_outlasts_a_preemption_and_an_outdated_key():
    job = ON_S3 | {"sweep": {"grid": {"training.learningRate": [1e-7, 3e-3]}, "metric": "loss"}}
    job |= {"compute": {"workers": 2}, "training": {"maxSteps": 100}, "limits": {"retries": 0}}
    victim = submit(
        "swept",
        **merged(job, task_changes("text-classification", "s3://team/"), keep_none=True),
        **held_after(60),
    )
    assert victim.until_training(steps=120)["trials"]["running"] == 2
    assert "persistentVolumeClaim" not in json.dumps(victim.children("rayjobs"))
    kubectl("patch", "secret", "s3", "-p", json.dumps({"stringData": {"AWS_SECRET_ACCESS_KEY": "outdated"}}))
    preempt(victim)
    assert victim.until_reason("StorageError", 240)["phase"] == "Queued"
    kubectl("patch", "secret", "s3", "-p", json.dumps({"stringData": S3_KEYS}))
    victim.end_pause()
    status = victim.until_phase("Succeeded")

    trials = json.loads(read(f"{status['runFolder']}/result.json"))["trials"]
    assert [(trial["state"], trial["steps"]) for trial in trials] == [("completed", 100)] * 2
    assert (status["trials"]["done"], status["trials"]["best"]["number"]) == (2, 2)
    assert (status["preemptions"], status["retries"], status["stepsRepeated"]) == (1, 0, 0)
    assert status["attempts"][1]["firstStep"] == 122
    log = read(status["log"]).decode()
    assert all(f"Attempt {number} ends" in log for number in (1, 2))
    assert "planted" not in log + json.dumps(status)
    assert status["model"].startswith("s3://team/runs/")
    assert read(f"{status['model']}/model.safetensors")


def test_an_endpoint_that_does_not_answer_is_named():
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "no-s3"}}
    apply(
        secret | {"stringData": S3_KEYS | {"AWS_ENDPOINT_URL": "http://127.0.0.1:1", "AWS_MAX_ATTEMPTS": "1"}}
    )

    status = submit("nowhere", output="s3://team/runs", secrets=["no-s3"], limits={"retries": 0}).until_phase(
        "Failed"
    )

    assert status["reason"] == "OutputNotWritable"
    assert "http://127.0.0.1:1" in status["message"]
