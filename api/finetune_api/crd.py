"""The CustomResourceDefinition, generated from the models. `make generate` writes it to crds/."""

import inspect

from finetune_api.base import Json, Section
from finetune_api.job import GROUP, KIND, PLURAL, VERSION, FineTuneJob

EDITABLE = ("queue", "suspend", "ttlSecondsAfterFinished")

_COLUMNS = [
    {"name": "Phase", "type": "string", "jsonPath": ".status.phase"},
    {"name": "Reason", "type": "string", "jsonPath": ".status.reason"},
    {"name": "Queue", "type": "string", "jsonPath": ".status.queue"},
    {"name": "Progress", "type": "string", "jsonPath": ".status.progress.summary"},
    {"name": "Loss", "type": "number", "jsonPath": ".status.progress.loss"},
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    {"name": "Position", "type": "integer", "jsonPath": ".status.queuePosition", "priority": 1},
    {"name": "Preemptions", "type": "integer", "jsonPath": ".status.preemptions", "priority": 1},
    {"name": "Message", "type": "string", "jsonPath": ".status.message", "priority": 1},
]

_QUEUE_RULES = [
    {
        "rule": "self.spec.queue == oldSelf.spec.queue || !has(oldSelf.status) || !has(oldSelf.status.phase)"
        " || oldSelf.status.phase in ['Queued', 'Suspended']",
        "message": "can change only while the job is Queued or Suspended",
        "fieldPath": ".spec.queue",
    },
    {
        # Kueue refuses to remove a job's priority label.
        "rule": "has(self.spec.queue.priority) || !has(oldSelf.spec.queue.priority)",
        "message": "can be changed but not removed",
        "fieldPath": ".spec.queue.priority",
    },
]


def custom_resource_definition() -> Json:
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": _COLUMNS,
        "schema": {"openAPIV3Schema": job_schema()},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{PLURAL}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": KIND, "plural": PLURAL, "singular": KIND.lower(), "shortNames": ["ftj"]},
            "versions": [version],
        },
    }


def job_schema() -> Json:
    source = FineTuneJob.model_json_schema()
    definitions = source["$defs"]
    spec_schema = _structural(source["properties"]["spec"], definitions, defaults=True)
    spec_schema["x-kubernetes-validations"] += [
        _unchanged(name) for name in spec_schema["properties"] if name not in EDITABLE
    ]
    status_schema = _structural(source["properties"]["status"], definitions, defaults=False)
    status_schema["properties"]["conditions"] |= {
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
    }
    return {
        "description": source["description"],
        "type": "object",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": spec_schema,
            "status": status_schema,
        },
        "x-kubernetes-validations": _QUEUE_RULES,
    }


def _unchanged(name: str) -> Json:
    return {
        "rule": f"has(self.{name}) ? has(oldSelf.{name}) && self.{name} == oldSelf.{name}"
        f" : !has(oldSelf.{name})",
        "message": "cannot change once the job is created; apply it under a new name",
        "fieldPath": f".{name}",
    }


def _structural(source: Json, definitions: Json, *, defaults: bool) -> Json:
    """Turns JSON Schema into the subset that Kubernetes takes: no references, no unions, no null.

    Defaults in the spec are stored with each job, so a later release cannot change what it means.
    """
    schema = dict(source)
    if "anyOf" in schema:
        branches = [branch for branch in schema.pop("anyOf") if branch.get("type") != "null"]
        for branch in branches:
            schema = branch | schema
        if len(branches) > 1:  # each bound still holds for the values of its own type
            del schema["type"]
            takes_list = any(branch["type"] == "array" for branch in branches)
            schema["x-kubernetes-preserve-unknown-fields" if takes_list else "x-kubernetes-int-or-string"] = (
                True
            )
    if "$ref" in schema:
        name = schema.pop("$ref").rpartition("/")[2]
        schema = definitions[name] | schema
        if rules := next((kind.rules for kind in Section.__subclasses__() if kind.__name__ == name), ()):
            schema["x-kubernetes-validations"] = [{"rule": r.cel, "message": r.message} for r in rules]

    schema.pop("title", None)
    default = schema.pop("default", None)
    if defaults and default is not None:
        is_section = isinstance(default, dict)
        schema["default"] = {k: v for k, v in default.items() if v is not None} if is_section else default
    if "description" in schema:
        schema["description"] = inspect.cleandoc(schema["description"]).replace("\n", " ")
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if exclusive in schema:
            schema |= {bound: schema[exclusive], exclusive: True}

    if schema.get("additionalProperties") is True:
        del schema["additionalProperties"]
        schema["x-kubernetes-preserve-unknown-fields"] = True
    if "items" in schema:
        schema["items"] = _structural(schema["items"], definitions, defaults=defaults)
    if "properties" in schema:
        schema.pop("additionalProperties", None)
        schema["properties"] = {
            name: _structural(child, definitions, defaults=defaults)
            for name, child in schema["properties"].items()
        }
    return schema
