"""The alerts, and the objects that point Prometheus at the operator."""

import json
import subprocess
import time
from datetime import datetime

import yaml

from finetune_api.base import now
from tests.cluster.cluster import (
    NAMESPACE,
    NEVER_STARTS,
    OPERATOR_NAMESPACE,
    apply,
    get,
    in_shell,
    kubectl,
    metrics_token,
    queue_objects,
    replicas,
    submit,
)
from tests.cluster.installation import CHART, await_operator, helm
from tests.waiting import until

ALERTS = CHART / "monitoring/alerts.yaml"
SCRAPE = """
import sys, urllib.request
request = urllib.request.Request(sys.argv[1], headers={"Authorization": f"Bearer {sys.argv[2]}"})
try:
    print(urllib.request.urlopen(request).read().decode())
except urllib.error.HTTPError as error:
    print(error.code)
"""


def scrape(token):
    """From a team's pod."""
    return in_shell("python", "-c", SCRAPE, f"http://{replicas()[0]['status']['podIP']}:8080/metrics", token)


def test_a_teams_pod_cannot_read_the_metrics():
    for token in ("", kubectl("create", "token", "default").strip()):
        assert scrape(token) == "401\n"


def test_gpu_time_is_that_of_the_admission_whatever_the_scrapes_and_restarts():
    series = (
        f'finetune_gpu_seconds_total{{accelerator="no-such-gpu",job_namespace="{NAMESPACE}",queue="billed"}} '
    )

    def billed():
        return float(scrape(metrics_token()).partition(series)[2].split()[0])

    def restart():
        kubectl("delete", "pod", replicas()[0]["metadata"]["name"], namespace=OPERATOR_NAMESPACE)
        until(lambda: series in scrape(metrics_token()))

    apply(*queue_objects("billed", cpu=1))
    job = submit("billed", queue={"name": "billed"}, compute=NEVER_STARTS["compute"] | {"workers": 2})
    job.until_phase("Starting")
    (admitted,) = (found for found in job.workload["status"]["conditions"] if found["type"] == "Admitted")

    def held():
        return 2 * (now() - datetime.fromisoformat(admitted["lastTransitionTime"])).total_seconds()

    time.sleep(2)
    assert 0 < held() <= billed() <= held()
    restart()
    assert held() <= billed() <= held()
    job.patch(ttlSecondsAfterFinished=0)
    job.until(lambda status: status["observedGeneration"] == 2 and status["usage"]["gpuSeconds"] > 0)
    least = held()
    kubectl("delete", "ftj", job.name)
    until(lambda: not job.children("rayjobs"))
    most, total = held(), billed()
    restart()
    await_operator()

    assert least <= total == billed() <= most


def test_each_alert_fires_when_it_should_and_not_before(tmp_path):
    queue = 'job_namespace="a", queue="b"'
    # A series while all is well, and one while it is not.
    cases = {
        "FineTuneOperatorDown": ("finetune_acting", "1x400", "0x400"),
        "FineTuneReconcilesFailing": ("finetune_reconcile_errors_total", "3x400", "0+2x400"),
        "FineTuneReportsRefused": ('finetune_reports_total{code="401"}', "3x400", "0+6x400"),
        "FineTuneCheckpointOld": (f"finetune_checkpoint_age_seconds{{{queue}}}", "300x400", "0+60x400"),
        "FineTuneQueueStuck": (f'finetune_jobs{{{queue}, phase="Queued"}}', "_x200 1x200", "1x400"),
    }
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": series, "values": values}],
            "promql_expr_test": [
                {
                    "expr": f'count(ALERTS{{alertname="{alert}", alertstate="firing"}}) or vector(0)',
                    "eval_time": "390m",
                    "exp_samples": [{"labels": "{}", "value": fires}],
                }
            ],
        }
        for alert, (series, *courses) in cases.items()
        for fires, values in enumerate(courses)
    ]
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": tests}))

    subprocess.run(["promtool", "check", "rules", ALERTS], check=True)
    subprocess.run(["promtool", "test", "rules", tmp_path / "tests.yaml"], check=True)
    assert [rule["alert"] for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]] == list(cases)


def test_the_chart_points_each_kind_of_monitoring_at_the_operator():
    switches = [f"--set=monitoring.{name}=true" for name in ("prometheusOperator", "gke", "grafanaDashboard")]
    made = {
        item["kind"]: item
        for item in yaml.safe_load_all(helm("template", "finetune", CHART, *switches))
        if item
    }

    pod = replicas()[0]
    for kind, labels in (
        ("ServiceMonitor", made["Service"]["metadata"]["labels"]),
        ("PodMonitoring", pod["metadata"]["labels"]),
    ):
        assert made[kind]["spec"]["selector"]["matchLabels"].items() <= labels.items()
        assert made[kind]["spec"]["endpoints"][0]["port"] == pod["spec"]["containers"][0]["ports"][0]["name"]
        credentials = made[kind]["spec"]["endpoints"][0]["authorization"]["credentials"]
        named = credentials.get("secret", credentials)
        assert get("secret", named["name"], namespace=OPERATOR_NAMESPACE)["data"][named["key"]]
    assert made["PrometheusRule"]["spec"] == made["Rules"]["spec"] == yaml.safe_load(ALERTS.read_text())
    assert json.loads(made["ConfigMap"]["data"]["finetune.json"])["panels"]
