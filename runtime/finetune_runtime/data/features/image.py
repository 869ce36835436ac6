from finetune_runtime.data.features.base import EMBEDDED_FILE, Feature


class Image(Feature):
    media_suffixes = (".jpg", ".jpeg", ".jfif", ".png", ".gif", ".bmp", ".webp", ".avif", ".tif", ".tiff")

    @classmethod
    def likeness(cls, values: list[str]) -> tuple[float, ...]:
        return sum(
            value.lower().endswith((EMBEDDED_FILE, *cls.media_suffixes)) for value in values
        ), *super().likeness(values)
