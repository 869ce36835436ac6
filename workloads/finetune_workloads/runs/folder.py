"""The layout of a run folder, and the rule that it belongs to one recipe and one set of data."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from finetune_api.base import Json
from finetune_api.pod import LOG_FILE, MODEL_FOLDER
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import Spec
from finetune_workloads.runs.attempts import Attempts
from finetune_workloads.runs.checkpoints import Checkpoints
from finetune_workloads.runs.encoded import Encoded, RowCounts
from finetune_workloads.runs.records import Record, read_record, write_record
from finetune_workloads.runs.sealed import MANIFEST_FILE, copy_sealed, find_damage
from finetune_workloads.storage import Place

ADAPTER_FOLDER = "adapter"

_TRAINING_OUTPUTS = {MODEL_FOLDER, ADAPTER_FOLDER, "checkpoints", "metrics.jsonl", "result.json"}


class Result(Record):
    steps: int
    resumed_from_step: int
    stopped_early: bool
    best_step: int
    rows: RowCounts
    truncated: RowCounts
    skipped: RowCounts
    ignored_files: int
    labels: list[str] | None = None
    metrics: dict[str, float]
    published: str | None = None


@dataclass(frozen=True)
class RunFolder:
    place: Place

    @property
    def model(self) -> Place:
        return self.place / MODEL_FOLDER

    @property
    def log(self) -> Place:
        return self.place / LOG_FILE

    @property
    def history(self) -> Place:
        return self.place / "metrics.jsonl"

    @property
    def attempts(self) -> Attempts:
        return Attempts(self.place / "attempts")

    def checkpoints(self, fingerprint: str) -> Checkpoints:
        return Checkpoints(self.place / "checkpoints", fingerprint)

    def encoded_by(self, attempt: int) -> Place:
        return self.place / "encoded" / f"attempt-{attempt:03d}"

    def result(self) -> Result | None:
        return read_record(self.place / "result.json", Result)

    def finish(self, result: Result) -> None:
        write_record(self.place / "result.json", result)

    def encoded(self) -> tuple[Place, Encoded] | None:
        """The encoded rows, if they verify."""
        return next((found for found in self._encodings() if not find_damage(*found)), None)

    def owner(self) -> Encoded | None:
        return next((manifest for _, manifest in self._encodings()), None)

    def require_same(self, spec: Spec, sources: dict[str, str] | None = None) -> None:
        """Refuses a folder that holds another run, or files of the same names that are not a run's."""
        if owner := self.owner():
            # Parsed again, so that fields added since the run began take their defaults.
            theirs = Spec.model_validate(owner.recipe).recipe()
            problem = next(_differences(theirs, spec.recipe()), None)
            if changed := [
                field for field, now in (sources or {}).items() if owner.sources.get(field) != now
            ]:
                problem = problem or f"the contents of {changed[0]} have changed since"
            problem = problem and f"holds another run: {problem}"
        else:
            taken = sorted(_TRAINING_OUTPUTS.intersection(entry.name for entry in self.place.entries()))
            problem = f"already holds {taken[0]}, which is not this job's" if taken else None
        if problem:
            raise JobError(
                Reason.RUN_FOLDER_CONFLICT, f"{self.place} {problem}. Undo the change or use another folder."
            )

    def adopt(self, source: "RunFolder", attempt: int) -> None:
        """Copies in what is needed to continue another run, and only reads that one."""
        found = source.encoded()
        checkpoint = found and source.checkpoints(found[1].fingerprint).latest()
        if not (found and checkpoint):
            raise JobError(
                Reason.INVALID_SPEC,
                f"spec.resumeFrom: {source.place} holds no whole checkpoint. Leave it out to start anew.",
            )
        rows, manifest = found
        theirs, ours = source.checkpoints(manifest.fingerprint), self.checkpoints(manifest.fingerprint)
        if not self.encoded():
            copy_sealed(rows, self.encoded_by(attempt), manifest)
        best = checkpoint.best and theirs.read(checkpoint.best.checkpoint)
        for copied in [best, checkpoint] if best and best.name != checkpoint.name else [checkpoint]:
            copy_sealed(theirs.place / copied.name, ours.place / copied.name, copied)

    def _encodings(self) -> Iterator[tuple[Place, Encoded]]:
        for folder in (self.place / "encoded").entries():
            if folder.name.startswith("attempt-") and (
                manifest := read_record(folder / MANIFEST_FILE, Encoded)
            ):
                yield folder, manifest


def _differences(theirs: Json, ours: Json, prefix: str = "") -> Iterator[str]:
    for key, value in ours.items():
        if isinstance(value, dict) and theirs[key]:
            yield from _differences(theirs[key], value, f"{prefix}{key}.")
        elif theirs[key] != value:
            yield f"its {prefix}{key} is {json.dumps(theirs[key])}, not {json.dumps(value)}"
