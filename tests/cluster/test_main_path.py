import json

from tests.cluster.cluster import OPERATOR_NAMESPACE, get, held_after, in_shell, kubectl, on_volume, submit
from tests.samples import RUN_FOLDER
from tests.waiting import until

PREDICT = """
import json, sys, transformers
classify = transformers.pipeline("text-classification", model=sys.argv[1])
print(json.dumps([found["label"] for found in classify(["my old plum", "the drill is here", "a big owl"])]))
"""


def test_two_jobs_take_turns_in_a_queue_with_room_for_one():
    first = submit("first", compute={"workers": 2}, training={"epochs": 30}, **held_after(60))
    first.until_phase("Starting")
    second = submit("second", training={"epochs": 10})

    first.until_training(steps=60)
    running = first.until(lambda status: "checkpoint" in status)
    assert len(first.pods("head")) == len(first.pods("worker")) == 1
    assert running["progress"]["totalSteps"] == 210
    assert running["progress"]["loss"] > 0
    assert running["progress"]["secondsLeft"] >= 0
    waiting = second.status
    assert (waiting["phase"], waiting["reason"], waiting["queuePosition"]) == ("Queued", "WaitingForQuota", 1)
    assert second.pods() == []

    first.release()
    kubectl("wait", "--for=condition=Succeeded", "ftj/first", "ftj/second", "--timeout=400s")
    for job in (first, second):
        status = job.status
        assert status["metrics"] == json.loads(job.read("result.json"))["metrics"]
        assert status["metrics"]["accuracy"] > 0.9
        assert (status["preemptions"], status["retries"], status["stepsRepeated"]) == (0, 0, 0)
        assert status["execution"] == json.loads(job.read("result.json"))["execution"]
        assert status["execution"]["path"] == "unpadded"
        labels = in_shell("python", "-c", PREDICT, on_volume(status["model"]))
        assert json.loads(labels) == ["fruit", "tool", "bird"]
        job.until_no_pods()
    assert in_shell("ls", "-A", on_volume(first.status["runFolder"])).split() == RUN_FOLDER
    assert "on 2 CPU process(es)" in first.read("log.txt")
    assert first.status["execution"]["speedup"] > 0
    assert first.status["execution"]["scaling"]["processes"] == 2
    assert {"StartingPods", "Running", "PathChosen", "Completed"} <= {
        event["reason"] for event in first.events()
    }
    assert all(event["type"] == "Normal" for event in first.events() if event["reason"] != "NetworkBound")

    header, row, _ = kubectl("get", "ftj").splitlines()
    assert header.split() == ["NAME", "PHASE", "REASON", "QUEUE", "PROGRESS", "LOSS", "AGE"]
    assert row.split()[:5] == ["first", "Succeeded", "Completed", "one-job", "210/210"]


def test_gpu_job_is_counted_by_kueue_and_asks_for_its_accelerator():
    job = submit("gpus", compute={"workers": 2, "accelerator": "no-such-gpu"})

    assert "No node can take a pod" in job.until_reason("Unschedulable")["message"]
    until(lambda: len(job.pods()) == 2)
    for pod in job.children("pods"):
        assert pod["spec"]["nodeSelector"] == {"cloud.google.com/gke-accelerator": "no-such-gpu"}
        assert pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
        assert "nvidia.com/gpu" in [toleration["key"] for toleration in pod["spec"]["tolerations"]]
    (workload,) = get("workloads")["items"]
    assignments = workload["status"]["admission"]["podSetAssignments"]
    assert [assigned["resourceUsage"]["nvidia.com/gpu"] for assigned in assignments] == ["1", "1"]


def test_the_operator_image_is_small_and_not_root():
    probe = "import importlib.util as u, os; print(os.getuid(), u.find_spec('ray'), u.find_spec('torch'))"
    found = kubectl(
        "exec", "deployment/finetune-operator", "--", "python", "-c", probe, namespace=OPERATOR_NAMESPACE
    )
    assert found.split() == ["1000", "None", "None"]


def test_the_image_has_bytecode_for_all_that_ray_imports():
    said = in_shell("sh", "-c", "python -v -c 'import ray' 2>&1").splitlines()
    loaded = [line for line in said if line.startswith("# code object from")]
    assert len(loaded) > 100
    assert [line for line in loaded if ".pyc" not in line] == []
