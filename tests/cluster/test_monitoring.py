"""The alerts, and the objects that point Prometheus at the operator."""

import json
import subprocess

import yaml

from tests.cluster.cluster import replicas
from tests.cluster.installation import CHART, helm

ALERTS = CHART / "monitoring/alerts.yaml"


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
