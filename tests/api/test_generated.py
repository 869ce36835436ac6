import re

import pytest

from finetune_api.crd import job_schema
from finetune_api.reasons import Reason
from scripts.generate import ROOT, generated_files


@pytest.mark.parametrize(
    ("path", "content"), generated_files().items(), ids=lambda value: getattr(value, "name", "")
)
def test_generated_file_is_current(path, content):
    assert path.read_text() == content, "run `make generate`"


def test_every_field_is_described():
    def undescribed(schema, path):
        for name, field in schema.get("properties", {}).items():
            if not field.get("description"):
                yield f"{path}.{name}"
            yield from undescribed(field.get("items", field), f"{path}.{name}")

    fields = job_schema()["properties"]
    assert [*undescribed(fields["spec"], "spec"), *undescribed(fields["status"], "status")] == []


def test_the_reasons_page_lists_every_reason_and_no_other():
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/reasons.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(Reason)
