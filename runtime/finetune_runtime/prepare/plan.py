"""What a job will need and take, from its model's config.json and its rows' lengths."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from math import ceil

from finetune_api.base import ApiModel
from finetune_api.locations import volume_of
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import BuiltInSpec, Lora
from finetune_api.spec.fields import bytes_in
from finetune_api.status import MemorySettings
from finetune_runtime.data.sampler import BatchSampler
from finetune_runtime.engine.export.weights import FILE_BYTES
from finetune_runtime.engine.memory.cards import CARDS, Card
from finetune_runtime.engine.memory.estimate import Estimator
from finetune_runtime.models.loader import ModelLoader
from finetune_runtime.prepare.inputs import Inputs
from finetune_runtime.run_folder.dataset import DatasetStats
from finetune_runtime.tasks import task_class

GIB = 2**30
_ANY_CARD = Card("a GPU of any size", 2**50)
_SURELY = 1.1
"""An estimate may be this much too high."""
_SHARE_OF_PEAK = 0.4
_HOST_GIB, _HOST_GIB_A_PROCESS = 2, 4  # Ray and the driver; torch, CUDA and a few files
_EXPORT_FILES = 4  # one being merged, that one as a file, and two being stored


class Plan(ApiModel):
    fits: bool | None
    """None without a known accelerator."""
    parameters: int
    trained_parameters: int
    gpu_memory_gi_b: float | None = None
    gpu_memory: dict[str, float] | None = None
    """In GiB, by kind."""
    gpu_capacity_gi_b: float | None = None
    host_memory_gi_b: float
    disk_gi_b: float
    sharded: bool = False
    gradient_checkpointing: bool = False
    recomputed_layers: int = 0
    max_tokens: int | None = None
    steps: int | None = None
    seconds: int | None = None
    gpu_hours: float | None = None
    problems: list[str] = []
    """Why it surely cannot run."""
    changes: list[str] = []
    """Each of which would make it fit."""


def plan_of(inputs: Inputs, dataset: DatasetStats | None) -> Plan:
    """Without the data, every row is taken to be as long as is allowed."""
    spec, compute = inputs.spec, inputs.spec.compute
    loader = ModelLoader(inputs.model, spec.model.revision, spec.model.trust_remote_code)
    card = CARDS.get(compute.accelerator or "")
    processes = compute.processes // spec.trials_at_once(compute.processes)
    estimator = Estimator(spec, loader, card or _ANY_CARD, processes, _longest(spec, loader, dataset))
    settings = estimator.choose()
    model, peak = estimator.profile(settings.sharded), estimator.peak(settings)

    is_fetched = not (spec.model.from_scratch or volume_of(spec.model.name))
    is_merged = not spec.model.lora or spec.model.lora.merge
    whole = 4 * model.parameters * is_merged
    disk = (
        model.file_bytes * is_fetched
        + min(2 * whole, _EXPORT_FILES * FILE_BYTES)
        + whole * bool(spec.publish)
    )
    on_cpu = 0 if compute.gpus else estimator.peak(settings.replace(max_tokens=estimator.longest)).total / GIB
    plan = Plan(
        fits=estimator.fits(settings) if card else None,
        parameters=model.parameters,
        trained_parameters=model.trained,
        host_memory_gi_b=round(_HOST_GIB + (_HOST_GIB_A_PROCESS * compute.gpus or 1) + on_cpu, 1),
        disk_gi_b=round(disk / GIB, 1),
        steps=BatchSampler(dataset.rows["train"], spec.training).total_steps
        if dataset
        else spec.training.max_steps,
    )
    if compute.disk and model.file_bytes * is_fetched > bytes_in(compute.disk):
        problem = (
            f"spec.compute.disk: is {compute.disk}, less than the model's files. Set {ceil(disk / GIB)}Gi."
        )
        plan = plan.replace(problems=[problem])
    if not compute.gpus:
        return plan
    plan = plan.replace(
        gpu_memory_gi_b=round(peak.total / GIB, 1),
        gpu_memory={kind: round(size / GIB, 1) for kind, size in asdict(peak).items()},
        gpu_capacity_gi_b=card and round(card.memory / GIB, 1),
        sharded=settings.sharded,
        gradient_checkpointing=bool(settings.recomputed_layers),
        recomputed_layers=settings.recomputed_layers,
        max_tokens=settings.max_tokens,
    )
    if card and not plan.fits:
        plan = plan.replace(changes=list(_changes(estimator)))
        if peak.total > _SURELY * card.memory:
            need = f"The job needs about {plan.gpu_memory_gi_b} GiB on each GPU"
            need += f", and {card.name} has {plan.gpu_capacity_gi_b}."
            remedy = f" Any of these would do: {'; '.join(plan.changes)}." if plan.changes else ""
            plan = plan.replace(problems=[f"spec.compute: {need}{remedy}", *plan.problems])
    elif card and dataset and dataset.tokens and plan.steps:
        seconds = ceil(_seconds(estimator, settings, dataset, plan.steps))
        plan = plan.replace(seconds=seconds, gpu_hours=round(seconds * compute.processes / 3600, 2))
    return plan


def require_fit(inputs: Inputs, dataset: DatasetStats | None) -> None:
    """Refuses only what surely cannot run."""
    compute = inputs.spec.compute
    problems = []
    if compute.accelerator in CARDS or compute.disk:
        with suppress(Exception):  # a model that cannot be built without its weights may train all the same
            problems = plan_of(inputs, dataset).problems
    if problems:
        raise JobError(Reason.INVALID_SPEC, " ".join(problems))


def _longest(spec: BuiltInSpec, loader: ModelLoader, dataset: DatasetStats | None) -> int:
    if dataset and dataset.tokens and dataset.max_length:
        return min(dataset.tokens.longest, dataset.max_length)
    limit = getattr(loader.config().get_text_config(), "max_position_embeddings", None)
    wanted = spec.training.max_length or task_class(spec.task).default_max_length or 1
    return min(wanted, limit or wanted)


def _seconds(estimator: Estimator, settings: MemorySettings, dataset: DatasetStats, steps: int) -> float:
    """Of the products alone, at a share of the card's peak."""
    assert dataset.tokens
    assert estimator.card.teraflops
    spec, model = estimator.spec, estimator.profile(settings.sharded)
    tokens = (
        steps
        * spec.training.batch_size
        * min(estimator.longest, dataset.tokens.total / dataset.rows["train"])
    )
    passes = (2 if spec.model.lora else 3) + settings.recomputed_layers / max(1, model.layers)
    rate = _SHARE_OF_PEAK * estimator.card.teraflops * 1e12 * spec.compute.processes
    return max(1, len(spec.trials())) * 2 * passes * model.multiplied * tokens / rate


def _changes(estimator: Estimator) -> Iterator[str]:
    """Of each kind of change, the smallest that is enough."""
    spec, training, lora = estimator.spec, estimator.spec.training, estimator.spec.model.lora

    def with_spec(**sections: object) -> Estimator:
        return replace(estimator, spec=spec.replace(**sections), profiles={})

    free = training.replace(sharded=None, gradient_checkpointing=None, micro_batch_size=None)
    adapters = {} if lora or spec.model.from_scratch else {"model.lora: {}": Lora()}
    if not (spec.quantized or spec.model.from_scratch) and spec.task_info.has_tokenizer:
        adapters["model.lora: {quantize: true}"] = (lora or Lora()).replace(quantize=True)
    lengths = [estimator.longest >> halvings for halvings in (1, 2, 3) if estimator.longest >> halvings >= 64]
    counts = [count for count in (2, 4, 8, 16, 32, 64) if count > estimator.processes]
    whose = "for each trial, by sweep.parallel" if spec.sweep else "in all"
    larger = [card for card in CARDS.values() if card.memory > estimator.card.memory]
    for kind in (
        {"leave out training.sharded, gradientCheckpointing and microBatchSize": with_spec(training=free)},
        {said: with_spec(model=spec.model.replace(lora=each)) for said, each in adapters.items()},
        {f"training.maxLength: {length}": replace(estimator, longest=length) for length in lengths},
        {f"{count} GPUs {whose}": replace(estimator, processes=count) for count in counts},
        {f"compute.accelerator: {card.name}": replace(estimator, card=card, profiles={}) for card in larger},
    ):
        if found := next((said for said, other in kind.items() if other.fits(other.choose())), None):
            yield found
