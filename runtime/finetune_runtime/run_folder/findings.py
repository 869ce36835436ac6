"""findings.json: what the best model gets right and wrong, beyond its metrics."""

from finetune_api.base import ApiModel
from finetune_api.result import Record

CUT = "…"
"""Stands where a text goes on."""


class ClassScore(ApiModel):
    label: str
    rows: int
    precision: float
    recall: float
    f1: float


class Confusion(ApiModel):
    label: str
    predicted: str
    rows: int


class Mistake(ApiModel):
    label: str
    predicted: str
    loss: float
    text: str | None = None
    """As the model saw it: decoded from its tokens."""
    image: str | None = None
    """A small JPEG, in base64."""


class Sample(ApiModel):
    prompt: str
    generated: str
    expected: str


class Findings(Record):
    classes: list[ClassScore] = []
    confusions: list[Confusion] = []
    mistakes: list[Mistake] = []
    samples: list[Sample] = []
