"""Turns labels as people write them into class numbers."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field

from finetune_api.spec import Data
from finetune_runtime.data.file import bad_data

MAX_CLASSES = 10_000
IF_UNLABELLED = "If the validation data has no labels, remove spec.data.validation."
NO_LABEL = ("-1", "-1.0", "-100", "-", "?")
"""What data sets write where there is none. Each may be a class too."""


@dataclass
class LabelCounter:
    """The labels of a source, as they were written."""

    column: str
    counts: Counter[str] = field(default_factory=Counter)
    first_seen: dict[str, str] = field(default_factory=dict)

    @property
    def remedy(self) -> str:
        return f"Check that spec.data.columns.{self.column} names the column of classes."

    def add(self, written: str, where: str, count: int = 1) -> str:
        label = cleaned(written)
        self.counts[label] += count
        self.first_seen.setdefault(label, where)
        if len(self.counts) > MAX_CLASSES:
            raise bad_data(
                where, f"there are more different labels than the limit of {MAX_CLASSES:,}. {self.remedy}"
            )
        return label


@dataclass(frozen=True)
class LabelEncoder:
    names: list[str]
    """Whole numbers by value, then names by alphabet."""
    numbers: dict[str, int]
    """The class of every spelling."""


def cleaned(label: str) -> str:
    """Without the differences that nobody can see."""
    return unicodedata.normalize("NFC", label.strip())


def fit_label_encoder(source: str, splits: dict[str, LabelCounter], data: Data) -> LabelEncoder:
    train = splits["train"]
    _require_plausible(source, train, by_number=isinstance(data.columns.to_json().get(train.column), int))
    kinds: dict[str, list[str]] = {}
    for label, _ in train.counts.most_common():
        kinds.setdefault(_plainly(label), []).append(label)
    class_of = {}
    for commonest, *others in kinds.values():
        if others and data.similar_labels == "refuse":
            raise bad_data(
                train.first_seen[others[0]],
                f"the label {others[0]!r} is spelt {commonest!r} in {train.first_seen[commonest]}."
                " Set spec.data.similarLabels to merge if they are one class, or to keep if they are two.",
            )
        for label in (commonest, *others):
            class_of[label] = label if data.similar_labels == "keep" else commonest
    for counter in (counter for split, counter in splits.items() if split != "train"):
        if len(counter.counts) == 1 and (only := next(iter(counter.counts))) in NO_LABEL:
            raise bad_data(counter.first_seen[only], f"every row has the label {only!r}. {IF_UNLABELLED}")
    for label, where in (seen for split in splits.values() for seen in split.first_seen.items()):
        if label not in class_of:
            alike = {class_of[other] for other in kinds.get(_plainly(label), [])}
            if len(alike) != 1 or data.similar_labels == "keep":
                raise bad_data(
                    where, f"the label {label!r} is in no training row. Add rows for it, or correct it."
                )
            class_of[label] = alike.pop()

    names = sorted(set(class_of.values()), key=_sort_key)
    if len(names) < 2:
        raise bad_data(
            source, f"every row has the label {names[0]!r}, so there is nothing to learn. {train.remedy}"
        )
    numbers = {name: number for number, name in enumerate(names)}
    return LabelEncoder(names, {label: numbers[name] for label, name in class_of.items()})


def _require_plausible(source: str, train: LabelCounter, by_number: bool) -> None:
    singles = [label for label, count in train.counts.items() if count == 1]
    if len(singles) == len(train.counts):
        raise bad_data(source, f"no two rows have the same label. {train.remedy}")
    if by_number and singles == [first := next(iter(train.counts))]:
        problem = (
            f"only this row has the label {first!r}, so it looks like a header. Give the columns by name."
        )
        raise bad_data(train.first_seen[first], problem)


def _plainly(name: str) -> str:
    """The same for labels that are most likely one class, typed in two ways."""
    name = " ".join(unicodedata.normalize("NFKC", name).casefold().removesuffix(".").split())
    return re.sub(r"^(-?\d+)\.0+$", r"\1", name)


def _sort_key(name: str) -> tuple[bool, float, str]:
    is_number = re.fullmatch(r"-?[0-9]+(\.0+)?", name) is not None
    return not is_number, float(name) if is_number else 0, name
