"""The descriptor of each built-in task. The CRD, `finetune init` and the manual's table follow from these.

A task's code is the module of the same name in `finetune_runtime.tasks`.
"""

from dataclasses import dataclass, replace
from typing import Literal

Direction = Literal["minimize", "maximize"]


@dataclass(frozen=True)
class Column:
    name: str
    """Its field in spec.data.columns, and by default its name in the data."""
    type: str
    """The name of a module in `finetune_runtime.data.features`."""
    description: str
    presence: Literal["required", "if present", "if set"] = "required"
    takes_list: bool = False
    """Whether the spec may name several columns of the data for it."""
    other_names: tuple[str, ...] = ()
    """Its names in published formats, which are read too if the spec does not set it."""
    aliases: tuple[str, ...] = ()
    """Other names that `finetune init` knows it by."""
    distinctive: bool = False
    """Whether `finetune init` chooses the task if, and only if, the data has such a column."""

    @property
    def known_names(self) -> tuple[str, ...]:
        return self.name.lower(), *self.other_names, *self.aliases


@dataclass(frozen=True)
class TaskInfo:
    name: str
    layouts: tuple[tuple[Column, ...], ...]
    """The data must have the columns of one of these."""
    metrics: dict[str, Direction]
    """Beside the loss."""
    best_by: str
    default_model: str
    pipeline: str
    """The transformers pipeline that loads the export."""
    has_tokenizer: bool = True
    trains_from_scratch: bool = False
    reads_other_files: bool = False
    """Whether a table's cells may be paths."""
    uses_chat_template: bool = False

    @property
    def columns(self) -> dict[str, Column]:
        return {column.name: column for layout in self.layouts for column in layout}

    @property
    def directions(self) -> dict[str, Direction]:
        return {"loss": "minimize", **self.metrics}


_PAIRS = [
    ("premise", "hypothesis"),
    *((f"{word}1", f"{word}2") for word in ("sentence", "sentence_", "question", "text", "text_")),
    *((f"{word}_a", f"{word}_b") for word in ("sentence", "text")),
]
_TEXT = Column("text", "text", "the text.", aliases=tuple(first for first, _ in _PAIRS))
_TEXT_PAIR = Column(
    "textPair",
    "text",
    "a second text. It is read only if it is set.",
    "if set",
    aliases=tuple(second for _, second in _PAIRS),
)
_CLASS = Column(
    "label",
    "class_label",
    "the class, as a name or a number.",
    aliases=("labels", "category", "class", "intent", "sentiment", "target"),
)
_DOCUMENT = replace(_TEXT, type="document", aliases=())
_OF_CLASSES: dict[str, Direction] = dict.fromkeys(("accuracy", "f1", "matthews_correlation"), "maximize")
_DISTILBERT = "distilbert/distilbert-base-uncased"

TEXT_CLASSIFICATION = TaskInfo(
    "text-classification",
    layouts=((_TEXT, _TEXT_PAIR, _CLASS),),
    metrics=_OF_CLASSES,
    best_by="accuracy",
    default_model=_DISTILBERT,
    pipeline="text-classification",
)

_IMAGE = Column(
    "image", "image", "in a table, the image's path or, in Parquet, the image itself.", distinctive=True
)
IMAGE_CLASSIFICATION = TaskInfo(
    "image-classification",
    layouts=((_IMAGE, _CLASS),),
    metrics=_OF_CLASSES,
    best_by="accuracy",
    default_model="microsoft/resnet-50",
    pipeline="image-classification",
    has_tokenizer=False,
    reads_other_files=True,
)

CAUSAL_LM = TaskInfo(
    "causal-lm",
    layouts=((_DOCUMENT,),),
    metrics={"perplexity": "minimize"},
    best_by="loss",
    default_model="distilbert/distilgpt2",
    pipeline="text-generation",
    trains_from_scratch=True,
)

MASKED_LM = replace(CAUSAL_LM, name="masked-lm", default_model=_DISTILBERT, pipeline="fill-mask")

_MESSAGES = Column(
    "messages",
    "messages",
    "a conversation. It is read instead of prompt and completion if the data has it and they are not set.",
    other_names=("conversations",),
    aliases=("conversation", "chat"),
    distinctive=True,
)
_TOOLS = Column(
    "tools",
    "json",
    "the functions that a conversation may call, if any.",
    "if present",
    other_names=("functions",),
)
_SYSTEM = Column("system", "json", "a system prompt, if any.", "if present", aliases=("system_prompt",))
_PROMPT = Column(
    "prompt",
    "text_or_messages",
    "the text that the model is given, or a list of messages.",
    other_names=("instruction",),
    aliases=("question", "query", "problem", "input"),
    distinctive=True,
)
_INPUT = Column(
    "input",
    "json",
    "text that follows the prompt after an empty line, if any.",
    "if present",
    aliases=("context", "passage"),
)
_HISTORY = Column(
    "history",
    "json",
    "earlier prompts and completions, as a list of pairs. It is read only if it is set.",
    "if set",
)
_COMPLETION = Column(
    "completion",
    "text_or_messages",
    "the text that the model learns to add, or a list of messages.",
    other_names=("output",),
    aliases=("answer", "response", "solution"),
    distinctive=True,
)
SFT = TaskInfo(
    "sft",
    layouts=((_MESSAGES, _SYSTEM, _TOOLS), (_PROMPT, _COMPLETION, _INPUT, _HISTORY, _SYSTEM, _TOOLS)),
    metrics={"perplexity": "minimize"},
    best_by="loss",
    default_model="HuggingFaceTB/SmolLM2-135M-Instruct",
    pipeline="text-generation",
    uses_chat_template=True,
)

_NUMBER = Column(
    "label",
    "number",
    "the number to predict.",
    other_names=("score", "rating", "similarity"),
    aliases=("target",),
    distinctive=True,
)
TEXT_REGRESSION = replace(
    TEXT_CLASSIFICATION,
    name="text-regression",
    layouts=((_TEXT, _TEXT_PAIR, _NUMBER),),
    metrics={"rmse": "minimize", "mae": "minimize", "pearson": "maximize", "spearman": "maximize"},
    best_by="rmse",
)

_LABELS = Column(
    "labels",
    "label_set",
    "the classes, as a list or in a cell such as 8,20. Or a list of columns that each hold 0 or 1.",
    takes_list=True,
    aliases=("label", "tags", "categories"),
    distinctive=True,
)
MULTI_LABEL_CLASSIFICATION = replace(
    TEXT_CLASSIFICATION,
    name="multi-label-classification",
    layouts=((_TEXT, _TEXT_PAIR, _LABELS),),
    metrics={"f1": "maximize", "f1_micro": "maximize"},
    best_by="f1_micro",
)

TASKS = {
    task.name: task
    for task in (
        TEXT_CLASSIFICATION,
        IMAGE_CLASSIFICATION,
        CAUSAL_LM,
        MASKED_LM,
        SFT,
        TEXT_REGRESSION,
        MULTI_LABEL_CLASSIFICATION,
    )
}
