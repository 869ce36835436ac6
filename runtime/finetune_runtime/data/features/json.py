from finetune_runtime.data.features.base import Feature


class Json(Feature):
    """Lists and objects, which the task makes sense of."""

    nested = True

    @classmethod
    def likeness(cls, values: list[str]) -> tuple[float, ...]:
        return (sum(value.startswith("[") for value in values),)
