import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers

from finetune import predict
from finetune_api.reasons import JobError
from tests.engine.runs import config_for, train
from tests.samples import CHAT_TEMPLATE, character_tokenizer, chat, merged, write_csv, write_json_lines
from tests.tasks.prepared import Prepared, card_example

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
            {"messages": [{"who": "human", "said": "a"}]},
            "should have a role and content; one has who, said",
        ),
        ({"messages": "Hello"}, "messages should be a JSON list of objects"),
        ({"messages": chat([{"type": "image_url"}], "a")}, "a part that is not text"),
        ({"messages": chat("a", None)}, "a message of the assistant has no content"),
        (
            {"question": "a", "answer": "b"},
            "no column 'prompt' among: question, answer. Set spec.data.columns.prompt",
        ),
        ({"prompt": "a", "completion": ["b", "c"]}, "completion should hold one text or number"),
        ({"messages": chat("a", "b"), "tools": "[" * 200 + "]" * 200}, "nested over 64 deep"),
        ({"messages": None}, "column 'messages' is empty"),
    ],
    ids=range(9),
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


def turn(role, content, **more):
    return {"role": role, "content": content} | more


def said(*turns):
    return [{"from": role, "value": text} for role, text in turns]


QUESTION = [turn("system", "Be brief."), turn("user", "Shout.\n\nash")]
CLIMB = {"name": "climb", "arguments": {"metres": 1.5}}
SAME_CONVERSATIONS = {
    "an answer": (
        {"messages": [*QUESTION, turn("assistant", "ASH")]},
        {"instruction": "Shout.", "input": "ash", "output": "ASH", "system": "Be brief."},
        {"conversations": said(("human", "Shout.\n\nash"), ("gpt", "ASH")), "system": "Be brief."},
        {"prompt": QUESTION, "completion": [turn("assistant", "ASH")]},
        {"prompt": QUESTION, "completion": "ASH<|end|>"},
        {"messages": str([*QUESTION, turn("assistant", [{"type": "text", "text": t} for t in "ASH"])])},
    ),
    "a call": (
        WITH_TOOLS,
        {
            "conversations": said(
                ("human", "Up!"),
                ("function_call", json.dumps(CLIMB)),
                ("observation", "ok"),
                ("gpt", "Done."),
            ),
            "tools": json.dumps([TOOLS[0]["function"]]),
        },
        {
            "messages": chat(
                "Up!",
                [{"type": "tool_use", "id": "a", "name": "climb", "input": CLIMB["arguments"]}],
                [{"type": "tool_result", "tool_use_id": "a", "content": "ok"}],
                "Done.",
            ),
            "tools": [{"name": "climb", "input_schema": {"type": "object"}}],
        },
    ),
    "reasoning": (
        {"messages": chat("Why?", "<think>\nHm.\n</think>\n\nSo.")},
        {"messages": [turn("user", "Why?"), turn("assistant", "So.", reasoning_content="Hm.")]},
        {
            "messages": chat(
                "Why?", [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "So."}]
            )
        },
    ),
    "an earlier answer that is only context": (
        {"messages": [turn("user", "a"), turn("assistant", "b", weight=0), *chat("c", "d")]},
        {"prompt": chat("a", "b", "c"), "completion": [turn("assistant", "d")]},
    ),
}


@pytest.mark.parametrize("name", SAME_CONVERSATIONS)
def test_each_published_form_gives_the_same_row_and_files_of_them_mix(workspace, name):
    names = [f"{number}.jsonl" for number in range(len(SAME_CONVERSATIONS[name]))]
    for file, record in zip(names, SAME_CONVERSATIONS[name], strict=True):
        write_json_lines(workspace / file, [record])

    job = Prepared(workspace, "sft", data={"train": names, "asChat": True})

    assert job.dataset.rows["train"] == len(names)
    assert len({(job.shown(row), job.learnt(row)) for row in range(len(names))}) == 1


def test_plain_pairs_stay_plain_and_lose_no_column_unseen(workspace):
    record = {"q": "Shout.", "input": "ash", "a": "ASH", "history": [["x", "y"]], "id": 1}
    write_json_lines(workspace / "rows.jsonl", [record])
    data = {"train": "rows.jsonl", "validation": "rows.jsonl", "columns": {"prompt": "q", "completion": "a"}}

    plain = Prepared(workspace, "sft", data=data)
    chats = Prepared(workspace, "sft", data=merged(data, {"columns": {"history": "history"}}))
    of_input = Prepared(workspace, "sft", data=merged(data, {"columns": {"prompt": "input"}}))

    assert plain.shown(0) == "Shout.\n\nashASH<|endoftext|>"
    assert plain.dataset.unread_columns == ["history", "id"]
    assert any("input, not read: history." in caution for caution in plain.dataset.cautions())
    assert chats.learnt(0) == "y<|end|>ASH<|end|>"
    assert of_input.shown(0) == "ashASH<|endoftext|>"


def test_special_tokens_that_the_data_has_already_are_not_doubled(workspace):
    tokenizer = character_tokenizer("{{ bos_token }}" + CHAT_TEMPLATE)
    tokenizer.add_special_tokens({"bos_token": "<s>"})
    tokenizer.add_bos_token = True
    tokenizer.save_pretrained(workspace / "other")
    pairs = [
        {"prompt": f"{start}a", "completion": f"b{end}"}
        for start, end in (("", ""), ("<s>", "<|endoftext|>\n"))
    ]
    chats = [{"messages": chat("<s>a", "b<|end|><|endoftext|>")}]

    job = prepared(workspace, pairs + chats, model={"tokenizer": "./other"})

    assert job.shown(0) == job.shown(1) == "<s>ab<|endoftext|>"
    assert job.shown(2) == "<s><|start|>user\na<|end|>\n<|start|>assistant\nb<|end|>"


def test_messages_after_the_last_answer_are_counted(workspace):
    job = prepared(workspace, [{"messages": chat("a", "b", "Thanks!")}])
    assert (
        "Conversations with messages after the last answer, which teach nothing: 2." in job.dataset.cautions()
    )


@pytest.mark.parametrize("as_chat", [False, True])
def test_predict_and_the_card_prompt_the_model_as_it_was_trained(workspace, as_chat, monkeypatch):
    write_json_lines(workspace / "train.jsonl", [{"prompt": "ping", "completion": "pong"}] * 2)
    data, training = (
        {"validation": "train.jsonl", "asChat": as_chat},
        {"maxSteps": 40, "validateEverySteps": 40},
    )
    train(config_for(workspace, task="sft", data=data, training=training))

    assert predict(workspace / "run", ["ping"])[0]["text"] == "pong"
    written = card_example(workspace / "run/model", monkeypatch, {"A question.": "ping", "A prompt.": "ping"})
    assert written[0]["generated_text"] == "pong"
