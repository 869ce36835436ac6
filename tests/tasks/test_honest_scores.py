"""What is held out, and where a doubt about the scores is said."""

import json
import random

import numpy as np
import pytest

from finetune import InvalidJob, predict
from finetune_api.reasons import JobError
from finetune_runtime.data.dataset import ArrowDataset
from finetune_runtime.tasks.common import tokens
from tests.driver.attempts import Attempt, result_in
from tests.engine.runs import config_for, train
from tests.samples import WORDS, chat, sample_rows, write_csv, write_json_lines
from tests.tasks.prepared import Prepared, card_example

CLASSES = "text-classification"
rng = random.Random(0)
DOCUMENTS = [" ".join(rng.choices(WORDS, k=60)) for _ in range(20)]


def test_rows_that_differ_in_case_and_spaces_are_held_out_together(workspace):
    rows = sample_rows(100)
    write_csv(workspace / "train.csv", rows + [(f" {text.upper()} ", label) for text, label in rows])

    held = Prepared(workspace, CLASSES, data={"validation": None})
    write_csv(workspace / "dev.csv", [(text.title(), label) for text, label in rows[:7]])
    given = Prepared(workspace, CLASSES)

    trained, scored = (
        set(map(tuple, held.batch(split=s)["input_ids"][:, :4].tolist())) for s in held.dataset.rows
    )
    assert (held.dataset.overlap, held.dataset.rows["validation"], given.dataset.overlap) == (0, 22, 7)
    assert scored - trained


def test_a_question_with_several_answers_stays_on_one_side(workspace):
    write_json_lines(
        workspace / "train.jsonl", [{"messages": chat(f"q{n % 20}", f"a{n}")} for n in range(100)]
    )
    job = Prepared(workspace, "sft", data={"validation": None})
    questions = {job.shown(row).split("<|end|>")[0] for row in range(job.dataset.rows["train"])}
    assert (len(questions), job.dataset.rows["validation"], job.dataset.overlap) == (18, 10, 0)


@pytest.mark.parametrize("task", ["causal-lm", "masked-lm"])
@pytest.mark.parametrize("name", ["a.jsonl", "a.txt"])
def test_repeated_running_text_stays_on_one_side(workspace, task, name):
    write_json_lines(workspace / "a.jsonl", [{"text": text} for text in DOCUMENTS * 5])
    (workspace / "a.txt").write_text("\n".join(DOCUMENTS * 5))

    job = Prepared(workspace, task, data={"train": name, "validation": None})

    folder, decode = job.config.rows_folder.local_path, job.task.processor.decode
    sides = []
    for split in job.dataset.rows:
        rows = ArrowDataset(folder, split)
        ids = rows.take(np.arange(len(rows)))["input_ids"]
        text = decode(ids.flatten().to_pylist(), skip_special_tokens=True)
        sides.append({document for document in DOCUMENTS if document in text})
    assert sides[1]
    assert (sides[0] & sides[1], sides[0] | sides[1], job.dataset.overlap) == (set(), set(DOCUMENTS), 0)


def test_running_text_that_training_has_too_is_counted_in_blocks(workspace):
    (workspace / "train.txt").write_text("\n".join(DOCUMENTS))
    (workspace / "dev.txt").write_text("\n".join(DOCUMENTS[7:12]))
    dataset = Prepared(workspace, "causal-lm").dataset
    assert dataset.rows["validation"] - 1 <= dataset.overlap <= dataset.rows["validation"]


def test_doubts_reach_the_result_the_status_the_report_and_the_card(workspace):
    write_csv(workspace / "dev.csv", [sample_rows(100)[0], ("plum " * 99, "fruit"), ("axe", "tool")])
    with Attempt(workspace, training={"maxSteps": 1}) as attempt:
        attempt.end()

    cautions = result_in(workspace).cautions
    starts = [
        "Rows cut to 64",
        "Validation rows that are training",
        "Validation rows: 3.",
        "Classes with no validation",
    ]
    assert [caution[: len(start)] for caution, start in zip(cautions, starts, strict=True)] == starts
    assert attempt.reports[-1].outcome.cautions == cautions
    for file in ("report.html", "model/README.md", "log.txt"):
        assert all(start in (workspace / "run" / file).read_text() for start in starts)


def test_sound_data_has_no_cautions(workspace):
    write_csv(
        workspace / "train.csv",
        [(n, *row) for n, row in enumerate(sample_rows(900))],
        ("id", "text", "label"),
    )
    assert Prepared(workspace, CLASSES, data={"validation": None}).dataset.cautions() == []


def test_the_card_and_predict_give_the_reported_score_on_long_pairs(workspace, monkeypatch):
    rows = [(text, " ".join([text] * 9), label) for text, label in sample_rows(24)]
    write_csv(workspace / "pairs.csv", rows, ("text", "b", "label"))
    data = {"train": "pairs.csv", "validation": "pairs.csv", "columns": {"textPair": "b"}}
    trained, _ = train(config_for(workspace, data=data, training={"maxLength": 12, "precision": "fp32"}))

    answers = predict(workspace / "run", [row[:2] for row in rows])
    right = [next(iter(answer["labels"])) == row[2] for answer, row in zip(answers, rows, strict=True)]
    assert sum(right) / len(rows) == trained.best.metrics["accuracy"]
    scores = card_example(
        workspace / "run/model", monkeypatch, {"A text.": rows[0][0], "Its pair.": rows[0][1]}
    )
    assert {each["label"]: each["score"] for each in scores} == answers[0]["labels"]
    with pytest.raises(InvalidJob, match="was trained on pairs"):
        predict(workspace / "run", ["plum"])


def test_a_sample_that_is_cut_is_marked(workspace):
    write_json_lines(workspace / "train.jsonl", [{"prompt": "p", "completion": "x" * 100}] * 2)
    train(config_for(workspace, task="sft", data={"validation": "train.jsonl"}, training={"maxSteps": 8}))
    sample = json.loads((workspace / "run/findings.json").read_text())["samples"][0]
    assert (sample["prompt"], sample["expected"], sample["generated"][-1]) == ("p", "x" * 64 + "…", "…")


@pytest.mark.parametrize("task", [CLASSES, "sft", "causal-lm"])
def test_a_very_long_row_is_never_tokenized_whole(workspace, task, monkeypatch):
    text, longest = "plum and " * 60_000, []
    record = {"text": text, "label": "fruit", "prompt": "a", "completion": text}
    write_json_lines(workspace / "long.jsonl", [record])
    kind = type(Prepared(workspace, task).task.processor)
    call = kind.__call__

    def measured(tokenizer, texts, *others, **options):
        longest.extend(map(len, texts))
        return call(tokenizer, texts, *others, **options)

    monkeypatch.setattr(kind, "__call__", measured)
    dataset = Prepared(workspace, task, data={"validation": "long.jsonl"}).dataset

    assert max(longest) <= tokens.ALWAYS_TOKENIZED
    assert dataset.rows["validation"] == (len(text) // 48 if task == "causal-lm" else 1)
    assert dataset.truncated["validation"] == (task != "causal-lm")


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([f"{n / 5}" for n in range(12)], "look like scores: .* Set spec.task to text-regression"),
        (["late", "fare", "crew", "late,fare", "fare,crew"], "Set spec.task to multi-label-classification"),
    ],
)
def test_scores_and_lists_are_not_taken_for_classes_unless_the_spec_says_so(workspace, labels, message):
    write_csv(workspace / "train.csv", [(f"plum {n}", label) for n, label in enumerate(labels * 3)])
    with pytest.raises(JobError, match=message):
        Prepared(workspace, CLASSES, data={"validation": None})
    kept = Prepared(workspace, CLASSES, data={"validation": None, "similarLabels": "keep"})
    assert len(kept.dataset.labels) == len(labels)


@pytest.mark.parametrize("label", ["-1", ""])
def test_a_validation_file_without_labels_is_called_that(workspace, label):
    write_csv(workspace / "dev.csv", [("plum", label), ("axe", label)])
    with pytest.raises(JobError, match=r"has no labels, remove spec\.data\.validation"):
        Prepared(workspace, CLASSES)


def test_an_adapter_alone_predicts_with_its_own_classes(workspace, monkeypatch):
    training = {"maxSteps": 5, "precision": "fp32"}
    for run, merge in (("merged", True), ("alone", False)):
        train(config_for(workspace, run, model={"lora": {"merge": merge}}, training=training))

    merged, alone = (predict(workspace / run, ["plum"])[0]["labels"] for run in ("merged", "alone"))
    scores = card_example(workspace / "alone/model", monkeypatch, {"A text.": "plum"})

    assert alone == pytest.approx(merged, abs=1e-5)
    assert {each["label"]: each["score"] for each in scores} == alone
