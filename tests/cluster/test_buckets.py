"""Jobs whose model, data and output are on S3, served by SeaweedFS in a pod."""

import base64
import json
import shutil

import pytest

from tests.cluster.cluster import CONFINED, NAMESPACE, apply, in_shell, kubectl, submit
from tests.cluster.test_preemption import preempt
from tests.samples import sample_rows, task_changes, write_csv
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
    names = ["llama", "train.jsonl", "dev.jsonl"]
    with_s3(f"s3.mkdir('team'); [s3.put('/storage/' + n, 'team/' + n, True) for n in {names}]")
    yield
    kubectl("delete", "pod,service,secret", "s3", "--grace-period=1")


@pytest.mark.lengthy
def test_preempted_it_resumes_from_the_bucket():
    job = {"compute": {"workers": 2}, "checkpoint": {"everySeconds": 0}, "limits": {"retries": 0}}
    job |= (
        task_changes("sft", "s3://team/") | ON_S3 | {"training": {"maxSteps": 400, "validateEverySteps": 400}}
    )
    job["model"] |= {"lora": {}}
    victim = submit("in-a-bucket", **job)
    victim.until_training(steps=10)
    assert "persistentVolumeClaim" not in json.dumps(victim.children("rayjobs"))
    preempt(victim)
    status = victim.until_phase("Succeeded")
    undisturbed = submit("in-a-bucket-undisturbed", **job).until_phase("Succeeded")

    first, second = status["attempts"]
    assert (status["preemptions"], status["retries"], status["stepsRepeated"]) == (1, 0, 0)
    assert 0 < first["lastStep"] == second["firstStep"] < 400
    assert status["model"].startswith("s3://team/runs/")
    assert set(status["metrics"]) == {"loss", "perplexity"}
    assert read(f"{status['model']}/model.safetensors") == read(f"{undisturbed['model']}/model.safetensors")
    log = read(status["log"]).decode()
    assert "Attempt 1 ends" in log
    assert "Attempt 2 ends" in log
    assert "planted" not in log + json.dumps(status)


@pytest.mark.lengthy
def test_a_preempted_sweep_ends_as_an_unbroken_one_does():
    grid = {"training.learningRate": [1e-3, 3e-3], "training.weightDecay": [0.01, 0.02]}
    job = ON_S3 | {"sweep": {"grid": grid, "metric": "loss"}, "limits": {"retries": 0}}
    job |= {"training": {"maxSteps": 400, "validateEverySteps": 200}, "checkpoint": {"everySeconds": 0}}
    victim = submit("swept", **job)
    midway = victim.until(lambda status: status.get("trials", {}).get("done"))["trials"]
    preempt(victim)
    status = victim.until_phase("Succeeded")
    unbroken = submit("swept-unbroken", **job).until_phase("Succeeded")

    trials, expected = (
        json.loads(read(f"{s['runFolder']}/result.json"))["trials"] for s in (status, unbroken)
    )
    assert trials == expected
    assert len({trial["metrics"]["loss"] for trial in trials}) == 4
    assert (midway["total"], midway["best"]["number"]) in [(4, 1), (4, 2)]
    assert status["trials"] == unbroken["trials"]
    assert (status["preemptions"], status["retries"], status["stepsRepeated"]) == (1, 0, 0)
    assert 400 <= status["attempts"][1]["firstStep"] < 1600
    assert read(f"{status['model']}/model.safetensors") == read(f"{unbroken['model']}/model.safetensors")


@pytest.mark.lengthy
def test_large_data_is_encoded_on_all_pods_and_keeps_its_order(tmp_path):
    rows = sample_rows(6000)
    # Spaces make the file large without making the job long.
    write_csv(tmp_path / "large.csv", [(text + " " * 10_000, label) for text, label in rows])
    write_csv(tmp_path / "small.csv", rows)
    jobs = {}
    for name in ("large", "small"):
        kubectl("cp", str(tmp_path / f"{name}.csv"), "shell:/storage/")
        changes = {"compute": {"workers": 2, "memory": "4Gi"}, "training": {"maxSteps": 20}}
        jobs[name] = submit(name, data={"train": f"pvc://storage/{name}.csv"}, **changes)
        jobs[name].until_phase("Succeeded")

    assert "shards on 2 host(s)" in jobs["large"].read("log.txt")
    assert jobs["large"].weights() == jobs["small"].weights()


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
