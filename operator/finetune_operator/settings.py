"""What the platform team decides. The chart fills it from its values, which explain each field."""

import os
from pathlib import Path
from typing import Self

from finetune_api.base import ApiModel, Json
from finetune_api.spec.fields import Location


class Settings(ApiModel):
    image: str = "finetune-workloads:0.1.0"
    operator_image: str = "finetune-operator:0.1.0"
    """Also of the pods that handle a run folder and need no torch."""
    image_pull_policy: str = "IfNotPresent"
    image_pull_secrets: list[str] = []
    service_account: str | None = None
    default_output: Location | None = None
    default_queue: str = "default"
    accelerator_label: str = "cloud.google.com/gke-accelerator"
    spot_label: str = "cloud.google.com/gke-spot"
    spot_selector: dict[str, str] = {}
    tolerations: list[Json] = []
    cache_claim: str | None = None
    pod_template: Json = {}
    network_policy: bool = True
    kuberay_namespace: str = "ray-system"
    also_allow: list[Json] = []
    report_url: str = "http://finetune-operator.finetune-system.svc:8080/reports"
    report_seconds: float = 10
    check_after_seconds: int = 60
    node_wait_seconds: int = 900
    helper_disk: str | None = None
    max_inspectors: int = 4
    max_file_pods: int = 32

    namespace: str = "finetune-system"
    watch_namespaces: list[str] = []
    port: int = 8080
    metrics_token_file: Path | None = None
    """Holds what a scrape must present. The chart always sets it."""
    silence_seconds: float = 70
    """A watch without a word for so long is opened again. The API server says something every minute."""
    resync_seconds: float = 300
    wedged_seconds: float = 300

    @classmethod
    def from_environment(cls) -> Self:
        return cls.model_validate_json(os.environ.get("FINETUNE_SETTINGS", "{}"))
