"""The CRD on a real API server."""

import json
from pathlib import Path

import pytest

from finetune.manifest import load_job
from finetune_api.crd import job_schema
from tests.cluster.cluster import NAMESPACE, get, kubectl, submit
from tests.spec_cases import ACCEPTED, REFUSED, manifest_text

EXAMPLES = Path(__file__).parents[2] / "examples"
DRY_RUN = ("apply", "--dry-run=server", "-o", "json", "-f")


def test_kubectl_and_finetune_read_the_same_spec(tmp_path):
    texts = [manifest_text(section, text) for section, text, _, _ in ACCEPTED]
    texts += [path.read_text() for path in EXAMPLES.glob("**/*.yaml") if path.name != "queue.yaml"]
    for text in texts:
        (tmp_path / "job.yaml").write_text(text)
        stored = json.loads(kubectl(*DRY_RUN, "-", stdin=text))
        assert stored["spec"] == load_job(tmp_path / "job.yaml").spec.to_json()


def test_kubectl_refuses_what_finetune_refuses():
    for section, text, _ in REFUSED:
        done = kubectl(*DRY_RUN, "-", stdin=manifest_text(section, text), check=False)
        assert done.returncode != 0, text
        assert f"spec.{section}" in done.stderr or f": {section}" in done.stderr


def test_the_example_queue_is_valid():
    assert len(json.loads(kubectl(*DRY_RUN, str(EXAMPLES / "queue.yaml")))["items"]) == 5


def test_only_the_queue_and_the_switches_can_be_edited():
    job = submit("edited", suspend=True, queue={"priority": "some"})
    job.until_phase("Suspended")
    for change, message in [
        ({"training": {"learningRate": 1}}, "spec.training: Invalid value"),
        ({"training": {"maxSteps": 1}}, "cannot change once the job is created"),
        ({"data": {"train": ["pvc://storage/other.csv"]}}, "spec.data: Invalid value"),
        ({"output": "pvc://storage/other"}, "spec.output"),
        ({"queue": {"priority": None}}, "can be changed but not removed"),
    ]:
        with pytest.raises(AssertionError, match=message):
            job.patch(**change)
    job.patch(queue={"name": "other"}, ttlSecondsAfterFinished=5)
    job.until(lambda status: (status["queue"], status["observedGeneration"]) == ("other", 2))


def test_every_field_of_a_status_is_stored(operator_switch):
    def example(schema):
        if "properties" in schema:
            return {name: example(field) for name, field in schema["properties"].items()}
        if schema.get("format") == "date-time":
            return "2030-01-01T00:00:00Z"
        plain = {"string": "text", "boolean": True, "integer": 7, "number": 0.5, "object": {"accuracy": 0.5}}
        return (
            [example(schema["items"])]
            if "items" in schema
            else schema.get("enum", [plain[schema["type"]]])[0]
        )

    operator_switch(False)
    job, status = submit("whole"), example(job_schema()["properties"]["status"])
    kubectl(
        "patch", "ftj", job.name, "--subresource=status", "--type=merge", "-p", json.dumps({"status": status})
    )
    assert job.status == status
    kubectl("delete", "ftj", job.name)


def test_explain_is_a_reference():
    assert "Rows in one optimizer step" in kubectl("explain", "ftj.spec.training.batchSize")


def test_the_operator_reads_no_secret_and_leaves_no_mark_on_a_job():
    account = "--as=system:serviceaccount:finetune-system:finetune-operator"
    assert kubectl("auth", "can-i", "get", "secrets", account, check=False).stdout.strip() == "no"
    submit("unmarked", queue={"name": "held"}).until_reason("QueueInactive")
    metadata = get("ftj", "unmarked", namespace=NAMESPACE)["metadata"]
    assert "finalizers" not in metadata
    assert list(metadata["annotations"]) == ["kubectl.kubernetes.io/last-applied-configuration"]
