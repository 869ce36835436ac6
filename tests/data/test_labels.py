import pytest

from finetune_api.reasons import JobError
from finetune_api.spec import Columns, Data
from finetune_runtime.data.labels import LabelCounter, fit_label_encoder


def classes(train, validation=(), **settings):
    counters = {split: LabelCounter("label") for split in ("train", "validation")}
    for counter, labels in zip(counters.values(), (train, validation), strict=True):
        for number, label in enumerate(labels, 1):
            counter.add(label, f"row {number}")
    return fit_label_encoder("rows.csv", counters, Data(train="rows.csv", **settings))


def test_numeric_labels_keep_their_order():
    assert classes(["10", "2", " 2 ", "-1", "other", "10"]).names == ["-1", "2", "10", "other"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a", "a"], "nothing to learn"),
        (["a", "b", "c"], "no two rows have the same label"),
        (
            ["spam", "ham", "spam", "Spam"],
            "row 4: the label 'Spam' is spelt 'spam' in row 1. Set spec.data.similar",
        ),
        (["spam", "ham", "spam", "spam."], "'spam.' is spelt 'spam'"),
        (["1", "0", "1", "1.0"], "'1.0' is spelt '1'"),
        ([str(n) for n in range(10_001)] * 2, "row 10001: .* the limit of 10,000"),
    ],
    ids=range(6),
)
def test_doubtful_labels_are_refused(labels, message):
    with pytest.raises(JobError, match=message):
        classes(labels)


def test_a_header_among_numbered_columns_is_noticed():
    with pytest.raises(JobError, match="looks like a header"):
        classes(["label", "a", "b", "a", "b"], columns=Columns(text=1, label=2))


def test_similar_labels_are_merged_or_kept_as_asked():
    labels = ["Spam", "ham", "spam", "spam"]
    assert classes(labels, similar_labels="merge").numbers == {"ham": 0, "spam": 1, "Spam": 1}
    assert classes(labels, similar_labels="merge").names == ["ham", "spam"]
    assert classes(labels, similar_labels="keep").names == ["Spam", "ham", "spam"]


def test_two_encodings_of_an_accent_are_one_label():
    assert classes(["caf\u00e9", "cafe\u0301", "tea"]).names == ["caf\u00e9", "tea"]


def test_validation_may_spell_a_class_in_another_case_but_not_add_one():
    assert classes(["a", "b", "a"], ["B"]).numbers["B"] == 1
    with pytest.raises(JobError, match="row 2: the label 'c' is in no training row"):
        classes(["a", "b", "a"], ["a", "c"])
