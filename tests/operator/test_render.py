import json
import re

from hypothesis import given
from hypothesis import strategies as st

from finetune_api.job import Metadata
from finetune_api.locations import DNS_NAME
from finetune_api.pod import Assignment
from finetune_operator.render.names import child_name, job_labels
from finetune_operator.render.pod import assignment_for, pod_spec
from finetune_operator.render.rayjob import render_rayjob
from tests.operator.builders import SETTINGS, job


def render(of):
    return render_rayjob(of, assignment_for(of, SETTINGS), SETTINGS)


def head_of(rayjob):
    return rayjob["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]


def test_a_gpu_job():
    compute = {"workers": 3, "gpusPerWorker": 2, "accelerator": "nvidia-l4"}
    rayjob = render(job(compute=compute, queue={"name": "team-a", "priority": "low"}))

    cluster, head = rayjob["spec"]["rayClusterSpec"], head_of(rayjob)
    assert rayjob["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "team-a"
    assert rayjob["metadata"]["labels"]["kueue.x-k8s.io/priority-class"] == "low"
    assert cluster["authOptions"] == {"mode": "token"}
    assert [(group["replicas"], group["template"]["spec"]) for group in cluster["workerGroupSpecs"]] == [
        (2, head)
    ]
    assert head["containers"][0]["resources"]["requests"] == {
        "cpu": "6",
        "memory": "24Gi",
        "nvidia.com/gpu": "2",
    }
    assert head["nodeSelector"] == {"cloud.google.com/gke-accelerator": "nvidia-l4"}
    assert [toleration["key"] for toleration in head["tolerations"]] == ["nvidia.com/gpu"]


def test_the_least_job_is_one_cpu_pod_that_waits_for_kueue():
    rayjob = render(job())

    assert rayjob["spec"]["suspend"] is True
    assert rayjob["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "default"
    assert "workerGroupSpecs" not in rayjob["spec"]["rayClusterSpec"]
    assert "nvidia" not in json.dumps(rayjob)


def test_with_its_output_in_a_bucket_no_claim_is_writable():
    in_bucket = job(output="gs://models/runs", model={"tokenizer": "pvc://words/bert"})
    pod = pod_spec(assignment_for(in_bucket, SETTINGS), SETTINGS, {})
    claims = [volume["persistentVolumeClaim"] for volume in pod["volumes"][1:]]
    assert claims == [{"claimName": "data", "readOnly": True}, {"claimName": "words", "readOnly": True}]


def test_only_the_outputs_claim_is_writable():
    claims = [
        v["persistentVolumeClaim"] for v in head_of(render(job()))["volumes"] if "persistentVolumeClaim" in v
    ]
    assert claims == [{"claimName": "models", "readOnly": False}, {"claimName": "data", "readOnly": True}]


@given(st.text("$()`'\"\\\nu02 HOME", min_size=1, max_size=30))
def test_users_text_reaches_the_pods_only_as_data(text):
    typed = job(data={"columns": {"text": text}})
    rayjob = render(typed)
    variable = head_of(rayjob)["containers"][0]["env"][0]
    value, variable["value"] = variable["value"], ""
    plain = render(job())
    head_of(plain)["containers"][0]["env"][0]["value"] = ""

    assert "$" not in value
    assert Assignment.model_validate_json(value).spec == typed.spec
    assert rayjob == plain


@given(
    st.from_regex(DNS_NAME, fullmatch=True), st.integers(1, 80), st.lists(st.uuids(), min_size=2, max_size=2)
)
def test_any_name_gives_valid_and_distinct_children(word, times, uids):
    name = (word * times)[:253].rstrip("-.")
    jobs = [job().replace(metadata=Metadata(name=name, uid=str(uid))) for uid in uids]

    assert re.fullmatch(r"[a-z][-a-z0-9]{0,45}[a-z0-9]", child_name(jobs[0]))
    assert re.fullmatch(r"[a-z0-9]([-.a-z0-9]{0,61}[a-z0-9])?", job_labels(jobs[0])["finetune.dev/job"])
    assert child_name(jobs[0]) != child_name(jobs[1])
