"""Reads a manifest to the same values as kubectl and the API server do."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from finetune_api.job import KIND, FineTuneJob, parse_job
from finetune_api.reasons import JobError, Reason

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000

# kubectl's YAML is neither 1.1 nor 1.2: 2e-5 is a number, `y` and `no` are booleans, a date is text.
_PLAIN_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"y|Y|yes|Yes|YES|n|N|no|No|NO|true|True|TRUE|false|False|FALSE|on|On|ON|off|Off|OFF",
    "int": r"[-+]?(0b[01_]+|0o?[0-7][0-7_]*|0|[1-9][0-9_]*|0x[0-9a-fA-F_]+)",
    "float": r"[-+]?((\.[0-9]+|[0-9][0-9_]*(\.[0-9_]*)?)([eE][-+]?[0-9]+)?|\.(inf|Inf|INF))|\.(nan|NaN|NAN)",
    "merge": r"<<",
}


class _KubectlLoader(yaml.SafeLoader):
    yaml_implicit_resolvers = {}
    bool_values = yaml.SafeLoader.bool_values | {"y": True, "n": False}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(
                    problem="a key is a list or a mapping", problem_mark=key.start_mark
                )
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (AttributeError, LookupError, TypeError):  # PyYAML trusts a tag such as !!bool
            raise yaml.MarkedYAMLError(
                problem="a value does not fit its tag", problem_mark=node.start_mark
            ) from None


for _tag, _pattern in _PLAIN_SCALARS.items():
    _KubectlLoader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def load_job(path: Path, overrides: Mapping[str, Any] | None = None) -> FineTuneJob:
    """The one FineTuneJob in a file, which may hold other objects too."""
    try:
        jobs = [item for item in _read(path) if isinstance(item, dict) and item.get("kind") == KIND]
        if len(jobs) != 1:
            raise ValueError(f"holds {len(jobs)} objects with `kind: {KIND}`; it should hold one")
        for field, value in (overrides or {}).items():
            _set(jobs[0], field, value)
        job = parse_job(jobs[0])
        job.spec.check_consistency()
        return job
    except OSError as error:
        problem = error.strerror
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        problem = f"{line}not valid YAML: {error.problem}"
    except yaml.YAMLError as error:
        problem = f"not valid YAML in UTF-8: {error}"
    except RecursionError:
        problem = "is nested too deeply"
    except (JobError, ValueError) as error:
        problem = str(error)
    raise JobError(Reason.INVALID_SPEC, f"{path}: {problem}")


def read_override(assignment: str) -> tuple[str, Any]:
    """A FIELD=VALUE of the command line. The value is read as it would be in a manifest."""
    field, equals, text = assignment.partition("=")
    with suppress(yaml.YAMLError, ValueError, RecursionError):
        if field and equals:
            return field, next(iter(_parse(text.encode())), None)
    raise JobError(Reason.INVALID_SPEC, f"--set {assignment}: write FIELD=VALUE, such as training.epochs=5.")


def _set(manifest: Any, field: str, value: Any) -> None:
    """None removes the field. A sweep's settings, labels and annotations have dots in their own names."""
    field = field if field.startswith(("metadata.", "spec.")) else f"spec.{field}"
    *sections, last = field.split(".", 3 if field.startswith("spec.sweep.") else 2 if field[0] == "m" else -1)
    for section in sections:
        if not isinstance(manifest := manifest.setdefault(section, {}), dict):
            raise ValueError(f"{field} cannot be set, since {section} is not a section")
    manifest[last] = value
    if value is None:
        del manifest[last]


def _read(path: Path) -> Any:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(f"is over {MAX_BYTES:,} bytes, the limit for a manifest")
    return _parse(content)


def _parse(content: bytes) -> Any:
    budget = iter(range(MAX_VALUES))  # aliases can make a small file stand for a huge one

    def as_stored(value: Any) -> Any:
        """The API server drops nulls, and JSON does not tell 3.0 from 3."""
        if next(budget, None) is None:
            raise ValueError(f"holds over {MAX_VALUES:,} values, the limit for a manifest")
        match value:
            case dict():
                return {str(key): as_stored(item) for key, item in value.items() if item is not None}
            case list() | tuple():
                return [as_stored(item) for item in value]
            case float() if math.isfinite(value) and value.is_integer():
                return int(value)
            case None | int() | float():
                return value
        return str(value)

    return as_stored(list(yaml.load_all(content, _KubectlLoader)))
