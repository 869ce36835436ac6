import json
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetune_api.job import Metadata
from finetune_api.locations import DNS_NAME
from finetune_api.protocol import JobConfig
from finetune_api.reasons import JobError
from finetune_operator.render.inspector import render_inspector
from finetune_operator.render.names import child_name, job_labels
from finetune_operator.render.pod import job_config_for
from finetune_operator.render.rayjob import render_rayjob
from tests.operator.builders import SETTINGS, job
from tests.scripts import custom


def render(of):
    return render_rayjob(of, job_config_for(of, SETTINGS), SETTINGS)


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
    claims = [
        v["persistentVolumeClaim"]
        for v in head_of(render(in_bucket))["volumes"]
        if "persistentVolumeClaim" in v
    ]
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
    assert JobConfig.model_validate_json(value).spec == typed.spec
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


def test_spot_disk_topology_and_a_node_lifetime():
    compute = {"workers": 2, "spot": True, "disk": "50Gi", "topology": {"level": "rack", "required": True}}
    rayjob = render(job(compute=compute, limits={"runningSeconds": 3600}))

    cluster, head = rayjob["spec"]["rayClusterSpec"], head_of(rayjob)
    assert head["nodeSelector"] == {"cloud.google.com/gke-spot": "true"}
    assert [toleration["key"] for toleration in head["tolerations"]] == ["cloud.google.com/gke-spot"]
    assert head["containers"][0]["resources"]["requests"]["ephemeral-storage"] == "50Gi"
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        assert group["template"]["metadata"]["annotations"] == {
            "kueue.x-k8s.io/podset-required-topology": "rack",
            "kueue.x-k8s.io/podset-group-name": "job",
        }
    assert rayjob["metadata"]["annotations"] == {"provreq.kueue.x-k8s.io/maxRunDurationSeconds": "5700"}


def test_a_mounted_bucket_an_identity_and_a_shared_cache():
    settings = SETTINGS.replace(cache_claim="models-cache", image_pull_secrets=["team"])
    mine = job(data={"train": "gcsfuse://rows/a.csv"}, serviceAccount="reader", imagePullSecrets=["own"])
    job_config = job_config_for(mine, settings)
    template = render_rayjob(mine, job_config, settings)["spec"]["rayClusterSpec"]["headGroupSpec"][
        "template"
    ]

    for pod in (template, render_inspector(mine, job_config, settings, "check")):
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        mounted = {m["mountPath"]: volumes[m["name"]] for m in pod["spec"]["containers"][0]["volumeMounts"]}
        assert pod["metadata"]["annotations"] == {"gke-gcsfuse/volumes": "true"}
        assert mounted["/mnt/buckets/rows"]["csi"]["volumeAttributes"]["bucketName"] == "rows"
        assert mounted["/tmp/cache"]["persistentVolumeClaim"] == {"claimName": "models-cache"}
        assert pod["spec"]["serviceAccountName"] == "reader"
        assert pod["spec"]["imagePullSecrets"] == [{"name": "team"}, {"name": "own"}]


def test_a_template_is_merged_and_its_containers_are_confined():
    ray = {
        "name": "ray",
        "env": [{"name": "NCCL_DEBUG", "value": "INFO"}],
        "resources": {"limits": {"rdma/hca": 1}},
    }
    template = {
        "metadata": {"labels": {"team": "a"}},
        "spec": {"containers": [ray, {"name": "agent", "image": "a"}]},
    }
    mine = job(podTemplate=template)

    merged = render(mine)["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]
    ours, added = merged["spec"]["containers"]
    assert merged["metadata"]["labels"].keys() == {"team", "finetune.dev/job", "finetune.dev/job-uid"}
    assert ours["resources"]["limits"] == {"memory": "8Gi", "rdma/hca": 1}
    assert ours["env"][:-1] == head_of(render(job()))["containers"][0]["env"]
    assert added["securityContext"] == ours["securityContext"]
    (checker,) = render_inspector(mine, job_config_for(mine, SETTINGS), SETTINGS, "check")["spec"][
        "containers"
    ]
    assert checker["env"][-1] == ray["env"][0]


@pytest.mark.parametrize(
    "template",
    [
        {"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "other"}}},
        {"metadata": {"labels": {"finetune.dev/job-uid": "another"}}},
        {"metadata": {"namespace": "kube-system"}},
        {"spec": {"hostNetwork": True}},
        {"spec": {"hostPID": True}},
        {"spec": {"nodeName": "node"}},
        {"spec": {"priorityClassName": "system-node-critical"}},
        {"spec": {"automountServiceAccountToken": True}},
        {"spec": {"securityContext": {"runAsNonRoot": False}}},
        {"spec": {"volumes": [{"name": "root", "hostPath": {"path": "/"}}]}},
        {"spec": {"volumes": [{"name": "share", "nfs": {"server": "files", "path": "/"}}]}},
        {"spec": {"containers": [{"name": "ray", "securityContext": {"privileged": True}}]}},
        {"spec": {"containers": [{"name": "ray", "lifecycle": {}}]}},
        {"spec": {"initContainers": [{"name": "a", "ports": [{"containerPort": 1, "hostPort": 1}]}]}},
        {"spec": {"containers": {"name": "ray"}}},
        {"spec": {"containers": [{"image": "nameless"}]}},
    ],
)
def test_a_template_cannot_reach_the_node_or_leave_the_queue(template):
    with pytest.raises(JobError, match=r"^spec\.podTemplate: "):
        render(job(podTemplate=template))


def test_a_script_gets_no_token_and_its_text_is_not_expanded():
    script = {
        "script": "a.py",
        "source": "configmap://code",
        "args": ["$(HOME)"],
        "env": {"PRICE": "$(HOME)$$"},
    }
    rayjob = render(job(task="custom", custom=script, image="own", model=None, data=None, training=None))

    (ray,), (sidecar,) = head_of(rayjob)["containers"], head_of(rayjob)["initContainers"]
    assert (ray["image"], sidecar["image"]) == ("own", SETTINGS.operator_image)
    assert ray["env"][0] == {"name": "PRICE", "value": "$$(HOME)$$$$"}
    assert "report-token" not in json.dumps(ray)
    assert "HOME" not in rayjob["spec"]["entrypoint"]


def test_a_scripts_head_and_workers_ask_for_the_same_so_kueue_can_provision_them_as_one():
    rayjob = render(job(**custom(script="a.py"), compute={"workers": 2, "accelerator": "nvidia-l4"}))

    def asked(pod):
        requests = [
            [c["resources"]["requests"] for c in pod[kind]] for kind in ("containers", "initContainers")
        ]
        return requests, pod["nodeSelector"], pod["tolerations"]

    (workers,) = rayjob["spec"]["rayClusterSpec"]["workerGroupSpecs"]
    assert asked(workers["template"]["spec"]) == asked(head_of(rayjob))


@pytest.mark.parametrize(("own", "before"), [({}, ""), ({"LD_LIBRARY_PATH": "/opt/lib"}, "/opt/lib:")])
def test_any_image_finds_the_driver_after_its_own_libraries(own, before):
    (command,) = head_of(render(job(compute={"gpusPerWorker": 1})))["containers"][0]["command"]
    script = f"{command.partition('&&')[2]} && /usr/bin/printenv LD_LIBRARY_PATH"
    assert (
        subprocess.check_output(["/bin/bash", "-c", script], env=own, text=True)
        == f"{before}/usr/local/nvidia/lib64\n"
    )
