import json

from tests.cluster.cluster import OPERATOR_NAMESPACE, get, in_shell, kubectl, on_volume, submit
from tests.samples import RUN_FOLDER
from tests.waiting import until

PREDICT = """
import json, sys, transformers
classify = transformers.pipeline("text-classification", model=sys.argv[1])
print(json.dumps([found["label"] for found in classify(["my old plum", "the drill is here", "a big owl"])]))
"""


def test_two_jobs_take_turns_in_a_queue_with_room_for_one(undisturbed):
    progress, waiting = undisturbed.running["progress"], undisturbed.waiting
    assert undisturbed.pods == [1, 1, 0]
    assert progress["totalSteps"] == 200
    assert progress["loss"] > 0
    assert progress["secondsLeft"] >= 0
    assert (waiting["phase"], waiting["reason"], waiting["queuePosition"]) == ("Queued", "WaitingForQuota", 1)


def test_a_finished_job_says_how_it_went(undisturbed):
    status, events = undisturbed.status, undisturbed.events
    result = json.loads(in_shell("cat", f"{on_volume(status['runFolder'])}/result.json"))

    assert (status["metrics"], status["execution"]) == (result["metrics"], result["execution"])
    assert status["cautions"] == result["cautions"] != []
    assert status["metrics"]["accuracy"] > 0.9
    assert (status["preemptions"], status["retries"], status["stepsRepeated"]) == (0, 0, 0)
    assert status["execution"]["path"] == "unpadded"
    assert status["execution"]["speedup"] > 0
    assert status["execution"]["scaling"]["processes"] == 2
    assert {"StartingPods", "Running", "PathChosen", "Completed"} <= {event["reason"] for event in events}
    assert all(event["type"] == "Normal" for event in events if event["reason"] != "NetworkBound")
    header, row = undisturbed.table.splitlines()
    assert header.split() == ["NAME", "PHASE", "REASON", "QUEUE", "PROGRESS", "LOSS", "AGE"]
    assert row.split()[:5] == [undisturbed.name, "Succeeded", "Completed", "one-job", "200/200"]


def test_both_pods_encode_large_data_and_train(undisturbed):
    log = in_shell("cat", on_volume(undisturbed.status["log"]))
    assert "shards on 2 host(s)" in log
    assert "on 2 CPU process(es)" in log


def test_the_time_to_live_spares_the_output_and_a_reused_name_starts_anew(undisturbed):
    folder = on_volume(undisturbed.status["runFolder"])
    listing = f"cd {folder} && find . -type f -exec sha256sum {{}} + | sort"
    before = in_shell("sh", "-c", listing)

    status = submit(undisturbed.name, queue={"name": "held"}).until_reason("QueueInactive")

    assert on_volume(status["runFolder"]) != folder
    assert in_shell("sh", "-c", listing) == before
    assert f"{undisturbed.weights}  ./model/model.safetensors" in before
    assert in_shell("ls", "-A", folder).split() == RUN_FOLDER
    labels = in_shell("python", "-c", PREDICT, f"{folder}/model")
    assert json.loads(labels) == ["fruit", "tool", "bird"]


def test_gpu_job_is_counted_by_kueue_and_asks_for_its_accelerator():
    job = submit("gpus", compute={"workers": 2, "accelerator": "no-such-gpu"})

    assert "Waiting for nodes with no-such-gpu GPUs" in job.until_reason("Unschedulable")["message"]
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
