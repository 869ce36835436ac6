import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers

from finetune_api.reasons import JobError
from tests.engine.runs import config_for, train
from tests.samples import CHAT_TEMPLATE, character_tokenizer, chat, write_csv, write_json_lines
from tests.tasks.prepared import Prepared

TOOLS = [{"type": "function", "function": {"name": "climb", "parameters": {"type": "object"}}}]
CALL = {"id": "a", "type": "function", "function": {"name": "climb", "arguments": '{"metres": 1.50}'}}
WITH_TOOLS = {
    "tools": TOOLS,
    "messages": [
        {"role": "user", "content": "Up!"},
        {"role": "assistant", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "a", "content": "ok"},
        {"role": "assistant", "content": "Done."},
    ],
}

# Each has a trait of a real family of templates, and what should be learnt of two answers under it.
TEMPLATES = {
    "markers": (CHAT_TEMPLATE, "one<|end|>two<|end|>"),
    "none": (None, "one<|endoftext|>two<|endoftext|>"),
    "thoughts in the last turn": (
        CHAT_TEMPLATE.replace("+ m['content']", "+ ('<think/>' if loop.last else '') + m['content']"),
        "one<|end|>two<|end|>",
    ),
    "a closing token": (CHAT_TEMPLATE + "{{ eos_token }}", "one<|end|>two<|end|>\n<|endoftext|>"),
    "no end of turn": (
        "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}",
        "onetwo<|endoftext|>",
    ),
}


def prepared(workspace, records, **changes):
    write_json_lines(workspace / "rows.jsonl", records)
    return Prepared(workspace, "sft", data={"train": "rows.jsonl", "validation": "rows.jsonl"}, **changes)


def test_only_the_completion_and_the_end_of_text_are_learnt(workspace):
    job = prepared(
        workspace, [{"prompt": "Q: ", "completion": "yes"}, {"prompt": "Longer? ", "completion": "no"}]
    )
    tokenizer = job.task.processor

    assert job.shown(0) == "Q: yes<|endoftext|>"
    assert tokenizer.pad_token_id == tokenizer.eos_token_id
    assert tokenizer.decode(job.batch()["labels"]) == "yes<|endoftext|>no<|endoftext|>"


@pytest.mark.parametrize("name", TEMPLATES)
def test_only_the_assistants_turns_are_learnt(workspace, name):
    template, learnt = TEMPLATES[name]
    character_tokenizer(template).save_pretrained(workspace / "other")
    messages = [{"role": "system", "content": "Be brief."}, *chat("one?", "one", "two?", "two")]

    job = prepared(workspace, [{"messages": messages}], model={"tokenizer": "./other"})

    assert job.shown(0).startswith(job.task.processor.apply_chat_template(messages, tokenize=False))
    assert job.learnt(0) == learnt


def test_an_answer_may_come_first_or_be_weighted_out(workspace):
    muted = chat("a?", "wrong", "again?", "right")
    muted[1]["weight"] = 0
    parts = [{"role": "Assistant", "content": [{"type": "text", "text": "Hi"}]}]
    job = prepared(workspace, [{"messages": muted}, {"messages": parts}])
    assert [job.learnt(0), job.learnt(1)] == ["right<|end|>", "Hi<|end|>"]


def test_a_template_that_knows_no_tools_is_extended_and_exported(workspace):
    job = prepared(workspace, [WITH_TOOLS], training={"maxSteps": 1})
    train(job.config)

    call = '<tool_call>{"name": "climb", "arguments": {"metres": 1.5}}</tool_call>'
    assert job.learnt(0) == f"{call}<|end|>Done.<|end|>"
    exported = transformers.AutoTokenizer.from_pretrained(job.config.run_folder.local_path / "model")
    prompt = exported.apply_chat_template(chat("Up!"), TOOLS, tokenize=False, add_generation_prompt=True)
    assert json.dumps(TOOLS[0]) in prompt
    assert job.shown(0).startswith(prompt + call)
    assert "<tool_response>ok</tool_response>" in job.shown(0)


def test_a_template_that_knows_tools_is_left_as_it_is(workspace):
    calls = "(m.tool_calls or []) | map(attribute='function') | map('tojson') | join"
    template = "{{ tools | tojson }}" + CHAT_TEMPLATE.replace("+ m['content']", f"+ m['content'] + {calls}")
    character_tokenizer(template).save_pretrained(workspace / "other")

    job = prepared(workspace, [WITH_TOOLS], model={"tokenizer": "./other"})

    assert job.task.processor.chat_template == template
    assert job.learnt(0) == '{"name": "climb", "arguments": {"metres": 1.5}}<|end|>Done.<|end|>'


def test_conversations_read_the_same_from_parquet_and_csv(workspace):
    records = [WITH_TOOLS, {"messages": chat("a", "b"), "tools": None}]
    pq.write_table(pa.Table.from_pylist(records), workspace / "rows.parquet")
    cells = [
        (json.dumps(row["messages"]), json.dumps(row["tools"]) if row["tools"] else "") for row in records
    ]
    write_csv(workspace / "rows.csv", cells, header=("messages", "tools"))
    expected = prepared(workspace, records).batch()["input_ids"]

    for name in ("rows.parquet", "rows.csv"):
        assert Prepared(workspace, "sft", data={"train": name}).batch()["input_ids"].equal(expected)


def test_rows_whose_answer_is_cut_off_are_counted_and_none_left_is_an_error(workspace):
    rows = [{"prompt": "p" * length, "completion": "abcd"} for length in (2, 6, 8, 30)]
    job = prepared(workspace, rows, training={"maxLength": 8})

    assert (job.dataset.rows["train"], job.dataset.truncated["train"], job.dataset.skipped["train"]) == (
        2,
        1,
        2,
    )
    assert job.learnt(1) == "ab"
    with pytest.raises(JobError, match="no row has anything to learn within its first 8 tokens"):
        prepared(workspace, rows[2:], training={"maxLength": 8})


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"messages": chat("Hello?")}, "row 1: the conversation has no answer"),
        (
            {"messages": [{"from": "human", "value": "a"}]},
            "should have a role and content; one has from, value",
        ),
        ({"messages": "Hello"}, "messages should be a JSON list of objects"),
        ({"messages": chat([{"type": "image_url"}], "a")}, "a part that is not text"),
        ({"messages": chat("a", None)}, "a message of the assistant has no content"),
        (
            {"question": "a", "answer": "b"},
            "no column 'prompt' among: question, answer. Set spec.data.columns.prompt",
        ),
    ],
    ids=range(6),
)
def test_what_is_no_conversation_is_refused(workspace, record, message):
    with pytest.raises(JobError, match=message):
        prepared(workspace, [record])


def test_the_exported_model_answers_and_stops(workspace):
    write_json_lines(workspace / "train.jsonl", [{"messages": chat("ping", "pong")}] * 2)
    train(
        config_for(
            workspace,
            task="sft",
            data={"validation": "train.jsonl"},
            training={"maxSteps": 40, "validateEverySteps": 40},
        )
    )

    generate = transformers.pipeline("text-generation", model=str(workspace / "run/model"))
    assert (
        generate(chat("ping"), max_new_tokens=20, do_sample=False)[0]["generated_text"][-1]["content"]
        == "pong"
    )
