"""A shared cluster: what one tenant's job, and the operator, cannot do."""

import json

import pytest

from finetune import PermissionDenied
from finetune.cluster.api import Api
from tests.cluster.cluster import (
    CONFINED,
    NAMESPACE,
    NEVER_STARTS,
    OPERATOR_NAMESPACE,
    Job,
    apply,
    cluster_manifest,
    core_object,
    get,
    kubectl,
    submit,
    token_of,
    write_kubeconfig,
)
from tests.waiting import until


def may(account, verb, resource, *options):
    answer = kubectl(
        "auth", "can-i", verb, resource, f"--as=system:serviceaccount:{account}", *options, check=False
    )
    return {"yes": True, "no": False}[answer.stdout.split()[0]]


def test_the_restricted_level_is_enforced_on_the_pods_of_all_these_tests():
    for namespace in (NAMESPACE, OPERATOR_NAMESPACE):
        done = kubectl(
            "run", "unconfined", "--image=any", "--dry-run=server", namespace=namespace, check=False
        )
        assert 'violates PodSecurity "restricted' in done.stderr


def test_the_operator_has_few_permissions_and_the_users_roles_aggregate():
    operator = f"{OPERATOR_NAMESPACE}:finetune-operator"
    for verb in ("get", "list", "watch", "create"):
        assert not may(operator, verb, "secrets")
    for part in ("exec", "portforward", "log"):
        assert not may(operator, "create" if part != "log" else "get", "pods", f"--subresource={part}")
    assert may(operator, "create", "rayjobs")

    for role in ("view", "edit"):
        token_of(role)
    viewer, editor = f"{NAMESPACE}:view", f"{NAMESPACE}:edit"
    assert (may(viewer, "list", "ftj"), may(viewer, "create", "ftj")) == (True, False)
    assert (may(editor, "create", "ftj"), may(editor, "create", "ftj", "-n", "default")) == (True, False)
    assert not may(editor, "update", "ftj", "--subresource=status")


def test_the_editor_role_forwards_to_no_other_pod_than_a_jobs_files(tmp_path):
    def forward(role):
        api = Api.from_kubeconfig(write_kubeconfig(tmp_path / role, token_of(role)), None)
        api.port_forward(f"/api/v1/namespaces/{NAMESPACE}/pods/shell", 80).close()

    forward("edit")
    with pytest.raises(PermissionDenied):
        forward("finetune-editor")


def test_a_job_reaches_nothing_outside_its_namespace(neighbour):
    submit("ours", suspend=True).until_phase("Suspended")
    apply(
        cluster_manifest("claiming"),
        cluster_manifest("resuming", resumeFrom="ours", output="s3://theirs/runs"),
        namespace=neighbour,
    )

    Job("claiming", neighbour).until_reason("ClaimNotFound")
    assert "no FineTuneJob ours" in Job("resuming", neighbour).until_phase("Failed")["message"]
    for field in ({"secrets": [f"{NAMESPACE}/hub"]}, {"output": f"pvc://../{NAMESPACE}/storage"}):
        manifest = json.dumps(cluster_manifest("escaping", **field))
        assert (
            "is invalid"
            in kubectl("apply", "-f", "-", stdin=manifest, namespace=neighbour, check=False).stderr
        )


def test_an_override_adds_to_the_pods_but_gains_nothing():
    refused = {
        "kueue.x-k8s.io/queue-name is reserved": {"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "x"}}},
        "spec.hostNetwork may not": {"spec": {"hostNetwork": True}},
        "hostPath may not": {"spec": {"volumes": [{"name": "root", "hostPath": {"path": "/"}}]}},
        "securityContext may not": {
            "spec": {"containers": [{"name": "ray", "securityContext": {"privileged": True}}]}
        },
    }
    jobs = {
        message: submit(f"grasping-{n}", podTemplate=template)
        for n, (message, template) in enumerate(refused.items())
    }
    for message, job in jobs.items():
        assert message in job.until_phase("Failed")["message"]

    rooted = submit("rooted", podTemplate={"spec": {"securityContext": {"runAsUser": 0}}}, **NEVER_STARTS)
    assert "violates PodSecurity" in rooted.until_reason("PodsRefused")["message"]
    kubectl("delete", "ftj", rooted.name)

    extra = {"name": "ray", "env": [{"name": "EXTRA", "value": "1"}]}
    job = submit(
        "modest",
        podTemplate={"metadata": {"labels": {"cost": "a"}}, "spec": {"containers": [extra]}},
        **NEVER_STARTS,
    )
    (pod,) = until(lambda: job.children("pods", "cost=a"))
    assert extra["env"][0] in pod["spec"]["containers"][0]["env"]


def test_what_only_looks_like_a_jobs_own_is_neither_adopted_nor_deleted():
    job = submit("cuckoo", queue={"name": "held"})
    job.until_reason("QueueInactive")
    (own,) = job.children("rayjobs")
    name = own["metadata"]["name"]
    labels = {
        key: value for key, value in own["metadata"]["labels"].items() if key.startswith("finetune.dev/")
    }
    job.patch(suspend=True)
    job.until_phase("Suspended")
    kubectl("delete", "rayjob", name)
    foreign = {key: own[key] for key in ("apiVersion", "kind", "spec")}
    apply(foreign | {"metadata": {"name": name, "labels": own["metadata"]["labels"]}})
    container = {"name": "c", "image": "none", "securityContext": CONFINED}
    pod = core_object("Pod", "lookalike", spec={"containers": [container], "nodeSelector": {"no": "node"}})
    pod["metadata"]["labels"] = labels | {"finetune.dev/inspects": "files"}
    apply(pod)
    try:
        job.patch(suspend=False)
        assert "is not this job's" in job.until_reason("RayJobRefused")["message"]
        kubectl("delete", "ftj", job.name, "--cascade=foreground")

        for left in get(f"rayjob/{name}", "pod/lookalike")["items"]:
            assert not {"ownerReferences", "deletionTimestamp"} & left["metadata"].keys()
    finally:
        kubectl("delete", f"rayjob/{name}", "pod/lookalike", "--ignore-not-found")
