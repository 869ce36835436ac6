from finetune_runtime.data.features.base import Feature


class Text(Feature):
    @classmethod
    def are_alike(cls, one: list[str], other: list[str]) -> bool:
        fewer, more = sorted(sum(value.count(" ") for value in values) for values in (one, other))
        return fewer > max(2 * len(one), 0.75 * more)
