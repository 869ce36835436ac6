"""Everything that can be done with jobs on a cluster."""

import json
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from finetune.cluster import paths
from finetune.cluster.api import WATCH_SECONDS, Absent, Api, Conflict
from finetune.cluster.doctor import Check, Doctor
from finetune.cluster.files import Files
from finetune.cluster.queues import Queue, queues_in
from finetune.cluster.uploads import with_uploads
from finetune.errors import ClusterUnreachable, InvalidJob, JobFailed, JobNotFound, NotAvailable, WaitTimeout
from finetune.jobs import FineTuneJob, Result
from finetune.planning import refuse_what_cannot_fit
from finetune.tables import Table
from finetune_api.base import Json
from finetune_api.job import API_VERSION, KIND, UPLOADING_ANNOTATION
from finetune_api.protocol import MODEL_FOLDER, RESULT_FILE
from finetune_api.reasons import JobError, Reason
from finetune_api.retry import backoff, retry
from finetune_api.status import Phase

Named = str | FineTuneJob

OUTAGE_SECONDS = 600
_LOG_SECONDS = 1
_NOT_INSTALLED = "This cluster has no FineTuneJobs. Run `finetune doctor`."


class Client:
    """Logs in by a kubeconfig, as the pod that it runs in, or with `server` and `token`."""

    def __init__(
        self,
        namespace: str | None = None,
        *,
        kubeconfig: str | Path | None = None,
        context: str | None = None,
        server: str | None = None,
        token: str | None = None,
        ca_file: str | Path | None = None,
    ) -> None:
        self._api = (
            Api.from_token(server, token, ca_file) if server else Api.from_kubeconfig(kubeconfig, context)
        )
        self.namespace = namespace or self._api.namespace
        self._namespace_is_given = bool(namespace)

    def submit(self, job: FineTuneJob | str | Path) -> FineTuneJob:
        """Applies a job or a manifest's file, and uploads the local files that it names."""
        job = job if isinstance(job, FineTuneJob) else FineTuneJob.from_file(job)
        try:
            job.spec.check_consistency()
        except JobError as error:
            raise InvalidJob(error.message) from None
        refuse_what_cannot_fit(job)
        spec, uploads = with_uploads(job)
        stored = self._apply(job, spec, uploading=bool(uploads))
        if UPLOADING_ANNOTATION not in stored.metadata.annotations:
            return stored
        try:
            with closing(self._files(stored)) as files:
                for name, path in uploads.items():
                    with path.open("rb") as file:
                        files.upload(name, file, path.stat().st_size)
            return self._patch(stored, {"metadata": {"annotations": {UPLOADING_ANNOTATION: None}}})
        except ClusterUnreachable as error:
            raise ClusterUnreachable(f"{error} {job.name} waits for its files, so submit it again.") from None

    def verdict(self, job: Named, timeout: float = 5) -> FineTuneJob:
        """The job once the operator and Kueue have looked at it, or as it is after `timeout` seconds."""
        with suppress(WaitTimeout):
            for latest in self.watch(job, timeout):
                is_current = latest.status.observed_generation == latest.metadata.generation
                if is_current and latest.status.reason not in (Reason.UPLOADING, Reason.SUBMITTED):
                    break
        return latest

    def get(self, job: Named) -> FineTuneJob:
        return _typed(self._request("GET", job))

    def list(self, all_namespaces: bool = False, selector: str = "") -> Table[FineTuneJob]:
        try:
            path = paths.jobs(None if all_namespaces else self.namespace)
            return Table(map(_typed, self._api.items(path, labelSelector=selector)))
        except Absent:
            raise NotAvailable(_NOT_INSTALLED) from None

    def watch(self, job: Named, timeout: float | None = None) -> Iterator[FineTuneJob]:
        """The job now, and after each change until it has ended. It outlasts an outage of ten minutes."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        known, pauses = self.get(job), None
        yield known
        while not known.status.finished:
            if (left := deadline - time.monotonic()) <= 0:
                raise WaitTimeout(f"{known.name} has not ended. {known.status.message or ''}".strip())
            try:
                for changed in self._changes(known, math.ceil(min(left, WATCH_SECONDS))):
                    yield (known := changed)
                    if known.status.finished:
                        return
                pauses = None
            except ClusterUnreachable:
                pauses = pauses or backoff(1, 4, OUTAGE_SECONDS)
                if (pause := next(pauses, None)) is None:
                    raise
                time.sleep(pause)

    def wait(
        self, job: Named, timeout: float | None = None, on_change: Callable[[FineTuneJob], object] = bool
    ) -> FineTuneJob:
        """Returns the job once it has succeeded. Raises JobFailed or WaitTimeout."""
        for latest in self.watch(job, timeout):
            on_change(latest)
        if latest.status.phase == Phase.FAILED:
            raise JobFailed(latest)
        return latest

    def suspend(self, job: Named) -> FineTuneJob:
        """The job saves and frees its quota."""
        return self._patch(job, {"spec": {"suspend": True}})

    def resume(self, job: Named) -> FineTuneJob:
        return self._patch(job, {"spec": {"suspend": False}})

    def delete(self, job: Named) -> None:
        """Its run folder and model stay."""
        self._request("DELETE", job)

    def logs(self, job: Named, follow: bool = False) -> Iterator[str]:
        """The lines of all attempts, each once. With `follow`, until the job has ended."""
        known, position = self.get(job), 0
        with closing(self._files(known)) as files:
            while True:
                if known.status.attempts:
                    lines = files.log_from(position).split(b"\n")[:-1]
                    position += sum(len(line) + 1 for line in lines)
                    yield from (line.decode(errors="replace") for line in lines)
                if not follow or known.status.finished:
                    return
                time.sleep(_LOG_SECONDS)
                with suppress(ClusterUnreachable):
                    known = self.get(known)

    def result(self, job: Named) -> Result:
        with closing(self._files(self._succeeded(job))) as files:
            return Result.model_validate_json(files.read(RESULT_FILE))

    def download(self, job: Named, target: str | Path | None = None) -> Path:
        """Fetches the model into a new folder, by default NAME-model."""
        known = self._succeeded(job)
        target = Path(target or f"{known.name}-model")
        if target.exists() and (target.is_file() or any(target.iterdir())):
            raise NotAvailable(f"{target} exists already. Remove it, or name another folder.")
        target.parent.mkdir(parents=True, exist_ok=True)
        with closing(self._files(known)) as files, tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            partial = Path(scratch, MODEL_FOLDER)
            if not (names := files.names_in(MODEL_FOLDER)):
                raise NotAvailable(f"There is no model in {known.status.run_folder}.")
            for name in names:
                if not (partial / name).resolve().is_relative_to(partial.resolve()):
                    raise NotAvailable(f"The model has a file named {name!r}, which leads out of its folder.")
                files.download(f"{MODEL_FOLDER}/{name}", partial / name)
            partial.replace(target)
        return target

    def report(self, job: Named, target: str | Path | None = None) -> Path:
        """Builds the report as the run stands now, by default into NAME-report.html."""
        known = self.get(job)
        if not known.status.attempts:
            raise NotAvailable(
                f"{known.name} has not run, so there is no report. {known.status.message or ''}".strip()
            )
        target = Path(target or f"{known.name}-report.html")
        with closing(self._files(known)) as files:
            target.write_bytes(files.report())
        return target

    def queues(self) -> Table[Queue]:
        try:
            return Table(queues_in(self._api, self.namespace))
        except Absent:
            raise NotAvailable("This cluster has no Kueue. Run `finetune doctor`.") from None

    def doctor(self) -> Table[Check]:
        return Table(Doctor(self._api, self.namespace).checks())

    def _apply(self, job: FineTuneJob, spec: Json, uploading: bool) -> FineTuneJob:
        given = job.metadata.model_dump(
            include={"name", "namespace", "labels", "annotations"}, exclude_unset=True
        )
        namespace = given.pop("namespace", self.namespace)
        if namespace != self.namespace and self._namespace_is_given:
            raise InvalidJob(
                f"metadata.namespace: is {namespace}, not {self.namespace}. Leave one of them out."
            )
        annotations = job.metadata.annotations | ({UPLOADING_ANNOTATION: "true"} if uploading else {})
        body = {
            "apiVersion": API_VERSION,
            "kind": KIND,
            "metadata": given | {"annotations": annotations},
            "spec": spec,
        }
        try:
            return _typed(self._api.request("POST", paths.jobs(namespace), body, fieldValidation="Strict"))
        except Absent as error:
            raise NotAvailable(f"{error}. Check the namespace, or run `finetune doctor`.") from None
        except Conflict:
            path = paths.jobs(namespace, job.name)
        if (earlier := _typed(self._api.request("GET", path))).status.reason == Reason.UPLOAD_ABANDONED:
            self.delete(earlier)  # it never ran
            return self._apply(job, spec, uploading)

        def replace() -> Json:  # the API server says which fields may change
            body = self._api.request("GET", path) | {"spec": spec}
            return self._api.request("PUT", path, body, fieldValidation="Strict")

        return _typed(retry(replace, backoff(0.05, 2, 60), lambda error: isinstance(error, Conflict)))

    def _changes(self, known: FineTuneJob, seconds: int) -> Iterator[FineTuneJob]:
        """Each watch begins by getting the job, which makes up for whatever a dropped one missed."""
        current = self.get(known)
        version = current.metadata.resource_version or ""
        if version != known.metadata.resource_version:
            yield current
        path, named = paths.jobs(known.metadata.namespace), f"metadata.name={known.name}"
        for event in self._api.events(path, seconds, fieldSelector=named):
            if (
                event["type"] not in ("ADDED", "MODIFIED")
                or event["object"]["metadata"]["uid"] != known.metadata.uid
            ):
                return
            if version != (version := event["object"]["metadata"]["resourceVersion"]):
                yield _typed(event["object"])

    def _succeeded(self, job: Named) -> FineTuneJob:
        known = self.get(job)
        if known.status.phase == Phase.FAILED:
            raise JobFailed(known)
        if known.status.phase != Phase.SUCCEEDED:
            remedy = known.status.message if known.status.phase == Phase.SUSPENDED else "Wait for it first."
            raise NotAvailable(f"{known.name} has not finished. {remedy}")
        return known

    def _files(self, job: FineTuneJob) -> Files:
        return Files(self._api, lambda: self.get(job))

    def _patch(self, job: Named, changes: Json) -> FineTuneJob:
        return _typed(self._request("PATCH", job, changes))

    def _request(self, method: str, job: Named, body: Json | None = None) -> Json:
        name, namespace, uid = job, self.namespace, None
        if isinstance(job, FineTuneJob):
            given = job.metadata.model_dump(exclude_unset=True)
            name, namespace, uid = job.name, given.get("namespace", namespace), given.get("uid")
        absent = JobNotFound(
            f"There is no FineTuneJob {name} in the namespace {namespace}. See `finetune list`."
        )
        if not name:
            raise absent
        if uid and method != "GET":
            self._request("GET", job)
        try:
            answer = self._api.request(method, paths.jobs(namespace, str(name)), body)
        except Absent:
            raise (
                absent if self._api.find(f"/apis/{API_VERSION}") else NotAvailable(_NOT_INSTALLED)
            ) from None
        if uid and method == "GET" and answer["metadata"]["uid"] != uid:
            raise JobNotFound(f"{name} was deleted, and another job has its name now.")
        return answer


def _typed(stored: Json) -> FineTuneJob:
    """The cluster's CRD may be newer than this client."""
    return FineTuneJob.model_validate_json(json.dumps(stored), extra="ignore")
