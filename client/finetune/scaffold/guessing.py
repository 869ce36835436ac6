"""Guesses a task and its columns from a file's first rows, by what the tasks' descriptors say."""

from functools import partial
from itertools import groupby, pairwise

from finetune.errors import InvalidJob
from finetune_api.base import Json
from finetune_api.tasks import TASKS, Column, TaskInfo
from finetune_runtime.data.features import feature_of
from finetune_runtime.data.features.base import Target
from finetune_runtime.data.file import Preview

Layout = tuple[Column, ...]


def task_for_file(suffix: str, preview: Preview) -> TaskInfo | None:
    """One whose distinctive columns are there. Otherwise the first of those that use the most columns, if
    the columns could be its own."""
    candidates = [(task, layout) for task in TASKS.values() for layout in task.layouts]
    for task, layout in candidates:
        if any(suffix in feature_of(column).media_suffixes for column in layout):
            return task
    candidates = [each for each in candidates if len(_required(each[1])) <= max(1, len(preview))]
    plain = [each for each in candidates if not any(column.distinctive for column in each[1])]
    # Beside a column that is named as a label, a price or a few flags do not change the task.
    by_name = any(
        issubclass(feature_of(column), Target) and column.name in _by_name(layout, preview)
        for _, layout in plain
        for column in layout
    )
    recognized = (task for task, layout in candidates if _is_recognized(layout, preview, by_name))
    if found := next(recognized, None):
        return found
    task, layout = max(plain, key=lambda each: len(_required(each[1])))
    chosen, named = (_assign(layout, preview)[0], _by_name(layout, preview)) if preview else ({}, {})
    doubtful = (column for column in layout if column.name in chosen and column.name not in named)
    return task if all(feature_of(c).could_be(preview[chosen[c.name]]) for c in doubtful) else None


def columns_for(task: TaskInfo, preview: Preview) -> Json:
    if not preview:
        return {}
    recognized = (
        each for by_name in (True, False) for each in task.layouts if _is_recognized(each, preview, by_name)
    )
    layout = next(recognized, task.layouts[-1])
    if (needed := len(_required(layout))) > len(preview):
        raise InvalidJob(f"{task.name} needs {needed} columns, and the data has only {list(preview)}.")
    return _assign(layout, preview)[0]


def _required(layout: Layout) -> list[Column]:
    return [column for column in layout if column.presence == "required"]


def _is_recognized(layout: Layout, preview: Preview, by_name: bool = False) -> bool:
    distinctive = {column.name for column in layout if column.distinctive}
    if by_name and not distinctive <= _by_name(layout, preview).keys():
        return False
    return bool(distinctive and preview) and distinctive <= _assign(layout, preview)[1]


def _by_name(layout: Layout, preview: Preview) -> Json:
    """An optional column is taken only if that leaves enough for the required ones."""
    left, chosen = {str(name).lower(): name for name in preview}, Json()
    for column in sorted(layout, key=lambda column: column.presence != "required"):
        alias = next((each for each in column.known_names if each in left), None)
        needed = sum(each.name not in chosen for each in _required(layout))
        if alias and (
            column.presence == "required"
            or (len(left) > needed and feature_of(column).could_be(preview[left[alias]]))
        ):
            chosen[column.name] = left.pop(alias)
    return chosen


def _assign(layout: Layout, preview: Preview) -> tuple[Json, set[str]]:
    """The data's column for each field, and the fields for which that is beyond doubt."""
    by_name = set(chosen := _by_name(layout, preview))
    left = {name: values for name, values in preview.items() if name not in chosen.values()}
    unnamed = [column for column in _required(layout) if column.name not in chosen]
    for feature, group in groupby(unnamed, key=feature_of):
        columns = list(group)
        if columns[0].takes_list and len(listed := feature.recognize_list(left)) > 1:
            chosen[columns[0].name] = listed
            continue
        ranks = {name: (feature.could_be(values), feature.likeness(values)) for name, values in left.items()}
        likeliest = sorted(left, key=ranks.__getitem__, reverse=True)[: len(columns)]
        for column, name in zip(columns, [name for name in left if name in likeliest], strict=False):
            chosen[column.name] = name
            del left[name]
    for first, second in pairwise(layout):
        if (
            first.type == second.type
            and first.presence == "required"
            and first.name not in by_name
            and second.name not in chosen
        ):
            alike = partial(feature_of(first).are_alike, preview[chosen[first.name]])
            if found := [name for name in left if alike(left[name])][:1]:
                pair = (name for name in preview if name in (chosen[first.name], *found))
                chosen[first.name], chosen[second.name] = pair
    ordered = [column for column in layout if column.name in chosen]
    sure = {
        column.name
        for column in ordered
        if isinstance(name := chosen[column.name], list)
        or feature_of(column).recognize(preview[name], column.name in by_name)
        or (str(name).lower() in column.other_names and feature_of(column).could_be(preview[name]))
    }
    return {column.name: chosen[column.name] for column in ordered}, sure
