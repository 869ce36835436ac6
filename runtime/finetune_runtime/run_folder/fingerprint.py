"""The hash that names a run. It must stay the same when a release adds a field to the spec."""

import hashlib
import json

from finetune_api.base import Json
from finetune_api.spec import BuiltInSpec

_SWEPT_NUMBERS = (
    "training.learningRate training.weightDecay training.warmupRatio training.maxGradNorm training.batchSize"
    " training.epochs training.maxSteps training.seed model.lora.rank model.lora.alpha model.lora.dropout"
)
_SWEPT = (
    f"{_SWEPT_NUMBERS} training.schedule training.augmentation training.precision model.lora.targetModules"
)
# Run folder format 1 hashes these even at their defaults. Never add to them.
_FIRST_FIELDS = {
    "": "task model data training sweep",
    "model.": "name revision tokenizer fromScratch lora trustRemoteCode",
    "model.lora.": "rank alpha dropout targetModules quantize merge",
    "data.": "train validation holdout columns encoding sheet similarLabels",
    "data.columns.": "text textPair label image prompt completion messages tools",
    "training.": "epochs maxSteps batchSize learningRate schedule warmupRatio weightDecay maxGradNorm"
    " maxLength augmentation precision validateEverySteps bestBy earlyStoppingPatience seed",
    "sweep.": "grid choice uniform logUniform samples metric direction asha",
    "sweep.grid.": _SWEPT,
    "sweep.choice.": _SWEPT,
    "sweep.uniform.": _SWEPT_NUMBERS,
    "sweep.logUniform.": _SWEPT_NUMBERS,
    "sweep.asha.": "firstValidation reductionFactor",
    "custom.": "script source args env pip mounts",
}


def fingerprint_of(spec: BuiltInSpec, sources: dict[str, str]) -> str:
    recipe = without_later_defaults(spec.recipe(), spec.recipe(with_defaults=False))
    return hashlib.sha256(json.dumps([recipe, sources], sort_keys=True).encode()).hexdigest()


def without_later_defaults(section: Json, changed: Json, path: str = "") -> Json:
    """`changed` has the fields that differ from their defaults. A later field counts only if it is there."""
    first = _FIRST_FIELDS.get(path, "").split()
    return {
        name: without_later_defaults(value, changed.get(name, {}), f"{path}{name}.")
        if isinstance(value, dict)
        else value
        for name, value in section.items()
        if name in first or name in changed
    }
