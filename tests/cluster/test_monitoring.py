"""The metrics, the dashboard and the alerts, on a real Prometheus that scrapes both replicas."""

import json
import math
import subprocess
from contextlib import suppress

import pytest
import requests
import yaml

from tests.cluster.cluster import NAMESPACE, path_to, replicas, submit
from tests.cluster.installation import CHART, helm
from tests.cluster.test_preemption import preempt
from tests.services.servers import free_ports, running
from tests.waiting import until

ALERTS = CHART / "monitoring/alerts.yaml"


@pytest.fixture
def query(tmp_path):
    proxy, port = (f"127.0.0.1:{number}" for number in free_ports(2))
    targets = [
        {"targets": [proxy], "labels": {"__metrics_path__": path_to(pod, "metrics"), "instance": str(number)}}
        for number, pod in enumerate(replicas())
    ]
    config = {
        "global": {"scrape_interval": "1s"},
        "scrape_configs": [{"job_name": "operator", "static_configs": targets}],
    }
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))

    def ask(expression):
        with suppress(requests.ConnectionError, requests.JSONDecodeError):
            answer = requests.get(f"http://{port}/api/v1/query", {"query": expression}).json()
            return [float(series["value"][1]) for series in answer["data"]["result"]]
        return []

    with (
        running(["kubectl", "proxy", f"--port={proxy.partition(':')[2]}"], tmp_path),
        running(["prometheus", f"--web.listen-address={port}"], tmp_path),
    ):
        until(lambda: ask("up") == [1, 1], 60)
        yield ask


def test_every_panel_has_figures_and_they_are_the_jobs(query):
    def gain(name):
        return sum(query(f"sum({name})")) - before[name]

    before = {
        name: sum(query(f"sum({name})"))
        for name in ("finetune_preemptions_total", "finetune_gpu_seconds_total")
    }
    job = submit("measured", training={"epochs": 10_000})
    job.until_training(steps=20)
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

    preempt(job)
    until(lambda: gain("finetune_preemptions_total") == 1 and gain("finetune_gpu_seconds_total") > 0, 15)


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
    assert made["PrometheusRule"]["spec"] == made["Rules"]["spec"] == yaml.safe_load(ALERTS.read_text())
    assert json.loads(made["ConfigMap"]["data"]["finetune.json"])["panels"]
