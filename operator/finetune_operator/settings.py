"""What the platform team decides. The chart fills it from its values, which explain each field."""

import os
from typing import Self

from finetune_api.base import Json, Model
from finetune_api.spec import Location


class Settings(Model):
    image: str = "finetune-workloads:0.1.0"
    image_pull_policy: str = "IfNotPresent"
    image_pull_secrets: list[str] = []
    service_account: str | None = None
    default_output: Location | None = None
    default_queue: str = "default"
    accelerator_label: str = "cloud.google.com/gke-accelerator"
    tolerations: list[Json] = []
    report_url: str = "http://finetune-operator.finetune-system.svc:8080/reports"
    report_seconds: float = 10
    check_after_seconds: int = 60
    max_inspectors: int = 4

    @classmethod
    def from_environment(cls) -> Self:
        return cls.model_validate_json(os.environ.get("FINETUNE_SETTINGS", "{}"))
