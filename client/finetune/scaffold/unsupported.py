"""The shapes of data that no built-in task learns from, so that they are not taken for another."""

from finetune_runtime.data.file import Preview

_CUSTOM = "Train on it with a script of your own, as task custom."
_AS_SFT = "A decoder can learn to write the one from the other: pass --task sft."
_SOUNDS = (".wav", ".mp3", ".flac", ".ogg", ".m4a", ".opus")

# What it is, the remedy, and for each column that it needs the names that this may have.
_SHAPES = [
    (
        "preferences between answers",
        _CUSTOM,
        "chosen response_chosen preferred",
        "rejected response_rejected",
    ),
    ("tags for each token", _CUSTOM, "tokens words", "tags ner_tags pos_tags ner labels"),
    ("entities in a text", _CUSTOM, "text", "entities spans"),
    ("pairs for an embedding model", _CUSTOM, "anchor query question sentence", "positive pos positives"),
    ("speech", _CUSTOM, "audio audio_filepath"),
    ("answers to find in a text", _CUSTOM, "context", "question", "answers"),
    ("conversations about images", _CUSTOM, "messages conversations", "images image"),
    (
        "translations",
        _AS_SFT,
        "en de fr es zh english src source_text",
        "de fr es zh german french spanish tgt target_text",
    ),
    ("translations", _CUSTOM, "translation"),
    ("summaries", _AS_SFT, "document article dialogue text", "summary highlights abstract"),
]


def unsupported_shape(preview: Preview, suffix: str) -> str | None:
    """What the data looks like and what to do, if it is such."""
    columns = {str(name).lower(): values for name, values in preview.items()}
    if suffix in _SOUNDS or any(
        values and values[0].lower().endswith(_SOUNDS) for values in columns.values()
    ):
        return _said("speech", _CUSTOM)
    if suffix in (".conll", ".conllu", ".iob"):
        return _said("tags for each token", _CUSTOM)
    has_answers = {"prompt", "completion"} <= columns.keys() or "messages" in columns
    if has_answers and {value.lower() for value in columns.get("label", ())} & {"false", "0"}:
        return _said("answers marked as good or bad", "Keep only the good ones, and pass --task sft.")
    for what, remedy, *needed in _SHAPES:
        found = [columns.keys() & names.split() for names in needed]
        if all(found) and len(set().union(*found)) >= len(needed):
            is_labelled = remedy == _AS_SFT and columns.keys() & {
                "label",
                "labels",
                "score",
                "rating",
                "sentiment",
                "category",
            }
            if not is_labelled:
                return _said(what, remedy)
    return None


def _said(what: str, remedy: str) -> str:
    return f"This looks like {what}, which no built-in task learns from. {remedy}"
