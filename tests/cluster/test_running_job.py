"""What holds of a job while it trains. Pods take long to start, so these tests share one job."""

import json
import math
import shutil
from contextlib import suppress

import pytest
import requests
import yaml

from tests.cluster.cluster import (
    CONFINED,
    NAMESPACE,
    NEVER_STARTS,
    OPERATOR_NAMESPACE,
    SHARED_JOB,
    apply,
    core_object,
    delete_jobs,
    get,
    kubectl,
    metrics_token,
    on_volume,
    operator_log,
    queue_objects,
    replicas,
    submit,
    with_hook,
)
from tests.cluster.installation import CHART, await_operator, chart_restored, helm, install_as_told
from tests.hooks import SLOW
from tests.services import servers
from tests.waiting import until

SECRET = "hf_planted_0123456789"
POST_REPORT = """
import requests, sys
token = open(sys.argv[1]).read() if sys.argv[1].startswith("/") else sys.argv[1]
headers = {"Authorization": f"Bearer {token.strip()}"}
print(requests.post(sys.argv[2], data=sys.stdin.read(), headers=headers).status_code)
"""
ASK_RAY = """
import sys, urllib.error, urllib.request
for path, body in [("api/jobs/", None), ("api/jobs/", b'{"entrypoint": "true"}'), ("api/version", None)]:
    request = urllib.request.Request(f"http://{sys.argv[1]}:8265/{path}", body)
    if sys.argv[2:]:
        request.add_header("Authorization", f"Bearer {sys.argv[2]}")
    try:
        print(urllib.request.urlopen(request, timeout=10).status)
    except urllib.error.HTTPError as error:
        print(error.code)
    except OSError:
        print("blocked")
"""


@pytest.fixture(scope="module", autouse=True)
def deleted_in_the_end():
    yield
    delete_jobs()


@pytest.fixture
def running():
    apply(core_object("Secret", "hub", stringData={"HF_TOKEN": SECRET}))
    endless = {"maxSteps": 10_000_000, "validateEverySteps": 10_000_000}
    job = submit(
        SHARED_JOB,
        secrets=["hub"],
        training=endless,
        checkpoint={"everySteps": 20},
        **with_hook("slow", SLOW),
    )
    job.until_training(steps=30)
    return job


@pytest.fixture
def query(tmp_path):
    (port,) = servers.free_ports(1)
    scrape = {
        "job_name": "operator",
        "authorization": {"credentials": metrics_token()},
        "static_configs": [{"targets": [f"{pod['status']['podIP']}:8080" for pod in replicas()]}],
    }
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape]}
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))

    def ask(expression):
        with suppress(requests.ConnectionError, requests.JSONDecodeError):
            answer = requests.get(f"http://127.0.0.1:{port}/api/v1/query", {"query": expression}).json()
            return [float(series["value"][1]) for series in answer["data"]["result"]]
        return []

    with servers.running(["prometheus", f"--web.listen-address=127.0.0.1:{port}"], tmp_path):
        until(lambda: ask("up") == [1, 1], 60)
        yield ask


def until_it_advances(job):
    step = job.status["progress"]["step"]
    return job.until(lambda status: status["progress"]["step"] > step, 60)


def test_every_panel_has_figures_and_they_are_the_jobs(running, query):
    def gain(name):
        return sum(query(f"sum({name})")) - before[name]

    before = {
        name: sum(query(f"sum({name})"))
        for name in ("finetune_preemptions_total", "finetune_gpu_seconds_total")
    }
    apply(*queue_objects("beside", cpu=1))
    submit("victim", queue={"name": "beside"}, **NEVER_STARTS).until_phase("Starting")
    until(lambda: query('finetune_queue_wait_seconds_count{queue="beside"}'))  # a rate needs an earlier value
    urgent = submit("urgent", queue={"name": "beside", "priority": "finetune-test-high"}, **NEVER_STARTS)
    urgent.until_phase("Starting")
    waiting = submit("waiting", queue={"name": "held"})
    waiting.until_reason("QueueInactive")
    panels = json.loads((CHART / "monitoring/dashboard.json").read_text())["panels"]

    for expression in (target["expr"] for panel in panels for target in panel["targets"]):
        expression = expression.replace("$__rate_interval", "1m")
        until(lambda asked=expression: any(map(math.isfinite, query(asked))), 15, what=expression.strip)
    assert query(f'sum(finetune_jobs{{job_namespace="{NAMESPACE}", queue="one-job", phase="Running"}})') == [
        1
    ]
    assert sorted(query("finetune_acting")) == [0, 1]

    until(lambda: gain("finetune_preemptions_total") == 1 and gain("finetune_gpu_seconds_total") > 0, 15)


def test_ray_refuses_a_pod_of_another_namespace(running, neighbour, workloads_image):
    container = {
        "name": "c",
        "image": workloads_image,
        "command": ["sleep", "600"],
        "securityContext": CONFINED,
    }
    apply(
        core_object("Pod", "curious", spec={"containers": [container], "terminationGracePeriodSeconds": 1}),
        namespace=neighbour,
    )
    kubectl("wait", "pod/curious", "--for=condition=Ready", "--timeout=120s", namespace=neighbour)
    (head,) = running.children("pods")
    name, ask = head["metadata"]["name"], ["--", "python", "-c", ASK_RAY, head["status"]["podIP"]]

    # Where NetworkPolicies are enforced, the pod does not get as far as being refused.
    assert kubectl("exec", "curious", *ask, namespace=neighbour).split() in (["401"] * 3, ["blocked"] * 3)
    assert kubectl("exec", "curious", *ask, "guess", namespace=neighbour).split() in (
        ["403"] * 3,
        ["blocked"] * 3,
    )
    token = kubectl("exec", name, "--", "printenv", "RAY_AUTH_TOKEN").strip()
    assert kubectl("exec", name, *ask, token).split() == ["200"] * 3

    (policy,) = running.children("networkpolicies")
    own, kuberay = policy["spec"]["ingress"]
    assert policy["spec"]["podSelector"]["matchLabels"].items() <= head["metadata"]["labels"].items()
    assert own == {"from": [{"podSelector": policy["spec"]["podSelector"]}]}
    (allowed,) = kuberay["from"][0]["namespaceSelector"]["matchLabels"].values()
    assert get("deployment", "kuberay-operator", namespace=allowed)
    assert kubectl("exec", name, "--", "ls", "/var/run/secrets/kubernetes.io", check=False).returncode


def test_it_outlasts_an_upgrade_and_an_uninstall(running, tmp_path):
    (head,) = running.pods()
    for replica in replicas():  # each takes reports: the one that stands by passes them on
        address = f"http://{replica['status']['podIP']}:8080/reports"
        post = ("python", "-c", POST_REPORT, "/var/run/finetune/token", address)
        assert int(kubectl("exec", "-i", head, "--", *post, stdin="{}")) == 200
    before = {pod["metadata"]["name"] for pod in replicas()}

    with chart_restored() as values:
        newer = shutil.copytree(CHART, tmp_path / "chart")
        crd = newer / "templates/crd.yaml"
        crd.write_text(crd.read_text().replace("Rows in one optimizer step", "Rows in a newer step"))
        # New jobs would now get another RayJob than the one that runs.
        helm("upgrade", "finetune", newer, "--reuse-values", "--set=jobs.podTemplate.metadata.labels.new=yes")
        await_operator()
        assert not before & {pod["metadata"]["name"] for pod in replicas()}
        assert "Rows in a newer step" in json.dumps(get("crd", "finetunejobs.finetune.dev"))
        until_it_advances(running)

        helm("uninstall", "finetune", "--wait")
        assert running.status["phase"] == "Running"
        install_as_told("docs/install.md", values)
        status = until_it_advances(running)

    assert running.pods() == [head]
    assert (len(status["attempts"]), status["retries"], status["preemptions"]) == (1, 0, 0)
    # Not of the replicas that are leaving, for which the kubelet may answer with an error as text.
    for replica in replicas():
        lines = kubectl("logs", replica["metadata"]["name"], namespace=OPERATOR_NAMESPACE).splitlines()
        assert lines
        assert all({"severity", "message", "timestamp"} <= json.loads(line).keys() for line in lines)


def test_it_keeps_its_secret_and_takes_no_one_elses_word(running):
    other = submit("bystander", suspend=True)
    (head,) = running.children("pods")
    name = head["metadata"]["name"]
    reports = f"http://finetune-operator.{OPERATOR_NAMESPACE}.svc:8080/reports"
    forged = json.dumps({"outcome": {"reason": "Completed", "message": "forged"}})

    def post(pod, token, body=forged):
        return int(kubectl("exec", "-i", pod, "--", "python", "-c", POST_REPORT, token, reports, stdin=body))

    bound = ("--audience=finetune.dev/reports", "--bound-object-kind=Pod", "--bound-object-name=shell")
    assert post("shell", "made-up") == 401
    assert post("shell", "/var/run/secrets/kubernetes.io/serviceaccount/token") == 401
    assert post("shell", kubectl("create", "token", "default", *bound)) == 403
    assert post(name, "/var/run/finetune/token", "[]") == 400
    assert post(name, "/var/run/finetune/token", " " * 100_000 + forged) == 413
    assert running.status["phase"] == "Running"

    assert kubectl("exec", name, "--", "printenv", "HF_TOKEN").strip() == SECRET
    log = kubectl("logs", name)
    assert "Saved step 20." in log
    assert SECRET not in log + operator_log() + json.dumps(
        get("ftj,rayjobs,rayclusters,workloads,pods,events")
    )
    found = kubectl(
        "exec", "shell", "--", "grep", "-rl", SECRET, on_volume(running.status["runFolder"]), check=False
    )
    assert found.stdout == ""

    # A report cannot name a job, so even a pod's true token reaches only its own.
    aimed = json.dumps(json.loads(forged) | {"job": other.name})
    assert post(name, "/var/run/finetune/token", aimed) == 200
    running.until_phase("Succeeded")
    assert other.status["phase"] == "Suspended"
    kubectl("delete", "ftj", running.name)
    until(lambda: not running.children("networkpolicies"))
