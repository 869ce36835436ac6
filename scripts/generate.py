"""Writes the files that follow from the API's models: the CRD, its copy, the reference, the tasks' table."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from finetune_api.base import Json
from finetune_api.crd import custom_resource_definition, job_schema
from finetune_api.tasks import TASKS

ROOT = Path(__file__).parent.parent
NOTICE = "Generated from api/ by `make generate`."


def generated_files() -> dict[Path, str]:
    crd = custom_resource_definition()
    # As a template, `helm upgrade` updates it. Kept, `helm uninstall` deletes no job.
    kept = crd | {"metadata": crd["metadata"] | {"annotations": {"helm.sh/resource-policy": "keep"}}}
    return {
        ROOT / "crds/finetunejobs.finetune.dev.yaml": _as_yaml(crd),
        ROOT / "charts/finetune-operator/templates/crd.yaml": _as_yaml(kept),
        ROOT / "docs/reference.md": "\n".join(_reference()) + "\n",
        ROOT / "docs/tasks.md": _with_task_table((ROOT / "docs/tasks.md").read_text()),
    }


def _with_task_table(page: str) -> str:
    lines = ["| `task` | Columns | Metrics, the default `bestBy` first | Pipeline |", "|---|---|---|---|"]
    for task in TASKS.values():
        layouts = (
            ", ".join(f"`{c.name}`" + ("" if c.presence == "required" else " (optional)") for c in layout)
            for layout in task.layouts
        )
        metrics = ", ".join(f"`{name}`" for name in dict.fromkeys([task.best_by, *task.directions]))
        lines.append(f"| `{task.name}` | {'; or '.join(layouts)} | {metrics} | `{task.pipeline}` |")
    return re.sub(r"^\| `task` \|.*?\n\n", "\n".join(lines) + "\n\n", page, flags=re.MULTILINE | re.DOTALL)


def _as_yaml(document: Json) -> str:
    return f"# {NOTICE}\n" + yaml.safe_dump(json.loads(json.dumps(document)), sort_keys=False, width=110)


def _reference() -> Iterator[str]:
    yield f"<!-- {NOTICE} -->"
    yield "# FineTuneJob reference\n"
    yield "`kubectl explain ftj.spec` shows the same. Once a job is created, only `queue`, `suspend` and"
    yield "`ttlSecondsAfterFinished` can change."
    for part in ("spec", "status"):
        yield f"\n## {part}\n\n| Field | Type | Default | Meaning |\n|---|---|---|---|"
        yield from _rows(job_schema()["properties"][part], "", required=part == "spec")


def _rows(schema: Json, prefix: str, required: bool) -> Iterator[str]:
    for name, field in schema["properties"].items():
        is_required = required and name in schema.get("required", ())
        kind = ", ".join(f"`{value}`" for value in field.get("enum", ())) or field.get(
            "type",
            "integer or string" if "x-kubernetes-int-or-string" in field else "integer, string or list",
        )
        default = "" if isinstance(field.get("default", {}), dict) else f"`{json.dumps(field['default'])}`"
        default = "required" if is_required else default
        yield f"| `{prefix}{name}` | {kind} | {default} | {field['description']} |"
        if any("." in setting for setting in field.get("properties", ())):
            continue  # a sweep's settings, which sweeps.md lists once
        if "properties" in field:
            yield from _rows(field, f"{prefix}{name}.", required)
        elif "properties" in field.get("items", ()):
            yield from _rows(field["items"], f"{prefix}{name}[].", required)


if __name__ == "__main__":
    for path, content in generated_files().items():
        path.write_text(content)
