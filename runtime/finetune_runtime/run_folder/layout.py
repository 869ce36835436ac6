"""The layout of a run folder, and the rule that it belongs to one recipe and one set of data."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from finetune_api.base import Json
from finetune_api.protocol import LOG_FILE, MODEL_FOLDER, RESULT_FILE
from finetune_api.reasons import JobError, Reason
from finetune_api.result import Result
from finetune_api.spec import BuiltInSpec
from finetune_runtime.run_folder.attempts import Attempts
from finetune_runtime.run_folder.checkpoints import Checkpoint, Checkpoints
from finetune_runtime.run_folder.dataset import DatasetManifest
from finetune_runtime.run_folder.manifest import MANIFEST_FILE, Manifest, copy_committed, find_corruption
from finetune_runtime.run_folder.metrics import read_history, write_history
from finetune_runtime.run_folder.records import read_record, write_record
from finetune_runtime.run_folder.trials import Trials
from finetune_runtime.storage import StoragePath

ADAPTER_FOLDER = "adapter"

BY_THE_CHECK = 0
"""Stands for the attempt, in the name of the rows that were encoded while the job waited."""

HISTORY_FILE = "metrics.jsonl"
SCRIPT_OUTPUT_FOLDER = "output"

_TRAINING_OUTPUTS = {MODEL_FOLDER, ADAPTER_FOLDER, HISTORY_FILE, RESULT_FILE, "checkpoints", "trials"}


@dataclass(frozen=True)
class RunFolder:
    path: StoragePath

    @property
    def model(self) -> StoragePath:
        return self.path / MODEL_FOLDER

    @property
    def log(self) -> StoragePath:
        return self.path / LOG_FILE

    @property
    def findings(self) -> StoragePath:
        return self.path / "findings.json"

    @property
    def script(self) -> StoragePath:
        """Says which script the folder belongs to."""
        return self.path / "script.json"

    @property
    def attempts(self) -> Attempts:
        return Attempts(self.path / "attempts")

    @property
    def trials(self) -> Trials:
        return Trials(self.path / "trials")

    def history(self, trial: int | None = None) -> StoragePath:
        return self._of(trial) / HISTORY_FILE

    def execution(self, trial: int | None = None) -> StoragePath:
        return self._of(trial) / "execution.json"

    def memory(self, trial: int | None = None) -> StoragePath:
        return self._of(trial) / "memory.json"

    def compile_cache(self, trial: int | None = None) -> StoragePath:
        return self._of(trial) / "compiled.bin"

    def tensorboard(self, trial: int | None = None) -> StoragePath:
        return self.path / (f"tensorboard/trial-{trial:03d}" if trial else "tensorboard")

    def checkpoints(self, fingerprint: str, trial: int | None = None) -> Checkpoints:
        return Checkpoints(self._of(trial) / "checkpoints", fingerprint)

    def prune(
        self,
        checkpoints: Checkpoints,
        newest: Checkpoint,
        keep: int,
        attempt: int,
        resumed: Checkpoint | None,
    ) -> None:
        """Unless a later attempt has begun, which may have done so from any of the older ones."""
        if self.attempts.last_number() <= attempt:
            checkpoints.prune(newest, keep, resumed)

    def encoded_by(self, attempt: int) -> StoragePath:
        return self.path / "encoded" / f"attempt-{attempt:03d}"

    def result(self) -> Result | None:
        return read_record(self.path / RESULT_FILE, Result)

    def finish(self, result: Result) -> None:
        write_record(self.path / RESULT_FILE, result)

    def encoded(self) -> tuple[StoragePath, DatasetManifest] | None:
        """The encoded rows, if they verify."""
        return next((found for found in self._encodings() if not find_corruption(*found)), None)

    def dataset_manifest(self) -> DatasetManifest | None:
        return next((manifest for _, manifest in self._encodings()), None)

    def check_compatible(self, spec: BuiltInSpec, sources: dict[str, str] | None = None) -> None:
        """Refuses a folder that holds another run, or files of the same names that are not a run's."""
        if owner := self.dataset_manifest():
            # Parsed again, so that fields added since the run began take their defaults.
            theirs = BuiltInSpec.model_validate(owner.recipe).recipe()
            problem = next(_differences(theirs, spec.recipe()), None)
            if changed := [
                field for field, now in (sources or {}).items() if owner.sources.get(field) != now
            ]:
                problem = problem or f"the contents of {changed[0]} have changed since"
            if problem:
                raise self._conflict(f"holds another run: {problem}")
        else:
            self._require_unused()

    def check_same_script(self, fingerprint: str) -> None:
        if not (owner := read_record(self.script, Manifest)):
            self._require_unused()
        elif owner.fingerprint != fingerprint:
            raise self._conflict(
                "holds the run of other code or arguments, which spec.resumeFrom can continue"
            )

    def copy_from(self, source: "RunFolder", attempt: int) -> None:
        """Copies in what is needed to continue another run, and only reads that one."""
        if not (found := source.encoded()):
            raise source.nothing_to_resume()
        rows, manifest = found
        kept = [record for record in source.trials.records() if record.trial.state != "failed"]
        numbers = [record.trial.number for record in kept] if manifest.recipe.get("sweep") else [None]
        if not self.encoded():
            copy_committed(rows, self.encoded_by(attempt), manifest)
        copied = [
            self.checkpoints(manifest.fingerprint, trial).copy_from(
                source.checkpoints(manifest.fingerprint, trial)
            )
            for trial in numbers
        ]
        if not any(copied):
            raise source.nothing_to_resume()
        for record in kept:
            write_history(
                self.history(record.trial.number), read_history(source.history(record.trial.number))
            )
            self.trials.write(record)

    def nothing_to_resume(self) -> JobError:
        problem = f"{self.path} holds no whole checkpoint. Leave it out to start anew."
        return JobError(Reason.INVALID_SPEC, f"spec.resumeFrom: {problem}")

    def _require_unused(self) -> None:
        if taken := sorted(_TRAINING_OUTPUTS.intersection(entry.name for entry in self.path.iterdir())):
            raise self._conflict(f"already holds {taken[0]}, which is not this job's")

    def _conflict(self, problem: str) -> JobError:
        message = f"{self.path} {problem}. Undo the change or use another folder."
        return JobError(Reason.RUN_FOLDER_CONFLICT, message)

    def _of(self, trial: int | None) -> StoragePath:
        return self.trials.folder(trial) if trial else self.path

    def _encodings(self) -> Iterator[tuple[StoragePath, DatasetManifest]]:
        """The check's come last: it may have ended after an attempt had begun on its own."""
        for folder in sorted(
            (self.path / "encoded").iterdir(), key=lambda each: each == self.encoded_by(BY_THE_CHECK)
        ):
            if folder.name.startswith("attempt-") and (
                manifest := read_record(folder / MANIFEST_FILE, DatasetManifest)
            ):
                yield folder, manifest


def _differences(theirs: Json, ours: Json, prefix: str = "") -> Iterator[str]:
    for key, value in ours.items():
        if isinstance(value, dict) and theirs[key]:
            yield from _differences(theirs[key], value, f"{prefix}{key}.")
        elif theirs[key] != value:
            yield f"its {prefix}{key} is {json.dumps(theirs[key])}, not {json.dumps(value)}"
