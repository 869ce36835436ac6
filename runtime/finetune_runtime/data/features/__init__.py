"""The types of column, one in each module. `finetune init` uses them too, so they import no library early."""

import importlib

from pydantic.alias_generators import to_pascal

from finetune_api.tasks import Column
from finetune_runtime.data.features.base import Feature


def feature_of(column: Column) -> type[Feature]:
    module = importlib.import_module(f"{__name__}.{column.type}")
    feature: type[Feature] = getattr(module, to_pascal(column.type))
    return feature
