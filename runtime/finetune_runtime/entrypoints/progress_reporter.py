"""Posts reports to the operator. Training never waits for it, and never fails because of it."""

import logging
import threading
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path

import requests

from finetune_api.locations import as_locations
from finetune_api.protocol import REPORT_TOKEN_FILE, JobConfig, ProgressReport
from finetune_api.retry import backoff, retry
from finetune_runtime.utils.threads import in_background

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 2


class ProgressReporter:
    def __init__(self, job_config: JobConfig) -> None:
        self._job_config = job_config
        self._latest: ProgressReport | None = None
        self._offered = threading.Event()
        self._failing = False
        in_background(self._keep_posting)

    def update(self, report: ProgressReport) -> None:
        self._latest = report
        self._offered.set()

    def send(self, report: ProgressReport, tries: int) -> bool:
        self._latest = report
        try:
            retry(
                lambda: self._post(report), islice(backoff(1, 2), tries - 1), lambda e: isinstance(e, OSError)
            )
        except OSError:
            return False
        return True

    def _keep_posting(self) -> None:
        # Unchanged reports are posted too: an operator that has restarted knows none.
        self._offered.wait()
        while self._latest:
            with suppress(OSError):
                self._post(self._latest)
            time.sleep(self._job_config.report_seconds)

    def _post(self, report: ProgressReport) -> None:
        try:
            with requests.Session() as session:
                session.trust_env = False  # a proxy meant for the Hub must not see the token
                token = Path(REPORT_TOKEN_FILE).read_text()  # the kubelet renews it
                session.post(
                    self._job_config.report_url,
                    data=as_locations(report.model_dump_json(exclude_none=True)).encode(),
                    headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
                    timeout=TIMEOUT_SECONDS,
                ).raise_for_status()
            self._failing = False
        except OSError as error:
            if not self._failing:
                log.warning("The operator did not take a report: %s", error)
            self._failing = True
            raise
