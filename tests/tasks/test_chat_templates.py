"""Small templates, each with one behaviour of a real family's, on generated conversations."""

import re
from functools import cache

import pytest
import tokenizers
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from finetune_api.reasons import JobError
from finetune_runtime.data.conversations import Conversation
from finetune_runtime.tasks.chat.extension import Shapes, extend_template
from finetune_runtime.tasks.chat.rows import ChatEncoder
from finetune_runtime.tasks.chat.template import ChatTemplate
from tests.samples import chat

CALLS = "{% for c in m.tool_calls or [] %}{{ c.function | tojson }}{% endfor %}"
LAST_QUESTION = (
    "{% set n = namespace(q=0) %}"
    "{% for m in messages %}{% if m.role == 'user' %}{% set n.q = loop.index0 %}{% endif %}{% endfor %}"
)


def template(
    start="{{ tools | tojson if tools }}",
    skip="false",
    header="<|a|>{{ m.role }}\n",
    body="{{ m.content }}" + CALLS,
    end="<|z|>\n",
    prompt="<|a|>assistant\n",
    last="",
):
    turns = f"{{% for m in messages %}}{{% if not ({skip}) %}}{header}{body}{end}{{% endif %}}{{% endfor %}}"
    return f"{start}{turns}{{% if add_generation_prompt %}}{prompt}{{% else %}}{last}{{% endif %}}"


def refusing(condition):
    return template(header=f"{{{{ raise_exception('no') if {condition} }}}}<|a|>{{{{ m.role }}}}\n")


THINKS = (
    "{% if m.role == 'assistant' and loop.index0 > n.q %}<think>{{ m.reasoning_content }}</think>{% endif %}"
)
TEMPLATES = {
    "markers": template(),
    "none": None,
    "reasoning after the last question only": template(
        start=LAST_QUESTION, body=THINKS + "{{ m.content }}" + CALLS, prompt="<|a|>assistant\n<think>"
    ),
    "reasoning off by default": template(
        start=LAST_QUESTION,
        body=THINKS + "{{ m.content }}" + CALLS,
        prompt="<|a|>assistant\n{{ '' if enable_thinking else '<think></think>' }}",
    ),
    "reasoning cut out": template(body="{{ m.content.split('</think>') | last }}" + CALLS),
    "reasoning opened and cut out": template(
        body="{{ m.content.split('</think>') | last }}" + CALLS, prompt="<|a|>assistant\n<think>\n"
    ),
    "reasoning closed and cut out": template(
        body="{{ '</think>' if m.role == 'assistant' }}{{ m.content.split('</think>') | last }}" + CALLS,
        prompt="<|a|>assistant\n{{ '<think>' if thinking else '</think>' }}",
    ),
    "another end for the last turn": template(
        end="{{ '<|y|>' if loop.last and not add_generation_prompt else '<|z|>' }}"
    ),
    "channels that end alike": template(
        body="{{ m.thinking ~ '<|z|>' if m.thinking and loop.last }}{{ m.content }}" + CALLS,
        end="{{ '<|y|>' if loop.last and not add_generation_prompt else '<|z|>' }}",
    ),
    "a closing token": template(last="{{ eos_token }}"),
    "the next turn ends it": template(header="<|{{ m.role }}|>", end="", prompt="<|assistant|>"),
    "no token ends it": template(header="{{ m.role }}: ", end="\n", prompt="assistant: "),
    "the system prompt moves": template(
        skip="m.role == 'system'",
        body="{{ messages[0].content if messages[0].role == 'system' and loop.last and m.role != 'assistant'"
        " }}"
        "{{ m.content }}" + CALLS,
    ),
    "the system prompt is dropped": template(skip="m.role == 'system'"),
    "a system prompt is refused": refusing("m.role == 'system'"),
    "roles must alternate": refusing("(m.role == 'user') != (loop.index0 % 2 == 0)"),
    "one call at a time": refusing("(m.tool_calls or []) | length > 1"),
    "ids of nine characters": refusing("m.role == 'tool' and (m.tool_call_id or '') | length != 9"),
    "arguments as text": template(
        body="{{ m.content }}"
        "{% for c in m.tool_calls or [] %}{{ c.function.name + c.function.arguments }}{% endfor %}"
    ),
    "no words beside a call": template(body="{{ m.content if not m.tool_calls }}" + CALLS),
    "no tools": template(start="", skip="m.role == 'tool'", body="{{ m.content | trim }}"),
}


@cache
def new_tokenizer():
    """It merges a space with a letter and newlines with each other, as real ones do."""
    merges = [("Ċ", "Ċ"), *(("Ġ", letter) for letter in "abcdefg")]
    tokens = ["<|endoftext|>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = transformers.GPT2Tokenizer(vocab={token: n for n, token in enumerate(tokens)}, merges=merges)
    names = ("a", "y", "z", "system", "user", "assistant", "tool")
    tokenizer.add_tokens([f"<|{name}|>" for name in names], special_tokens=True)
    return tokenizer


def encoded(source, conversation, tokenizer=None):
    tokenizer, shapes = tokenizer or new_tokenizer(), Shapes()
    tokenizer.chat_template = source
    shapes.add(conversation, "row 1")
    notes = extend_template(tokenizer, shapes, 10**6)
    template = ChatTemplate(tokenizer)
    (rows,) = ChatEncoder(template, 10**6).encode([template.exchanges(conversation, 10**6)])
    return template, rows, notes


def learnt(source, *turns):
    template, rows, _ = encoded(source, Conversation(chat(*turns)))
    return [[template.tokenizer.decode(piece) for piece in row[1::2]] for row in rows]


@st.composite
def conversations(draw):
    """Every text has a word of its own, such as w7w."""
    numbers = iter(range(1000))

    def word():
        return f"w{next(numbers)}w"

    def text():
        return (
            draw(st.sampled_from(["", "a ", "\n", "é"])) + word() + draw(st.sampled_from(["", ".", " b\n"]))
        )

    def answer(**more):
        reasoning = {"reasoning_content": text()} if draw(st.booleans()) else {}
        return {"role": "assistant", "content": text()} | reasoning | more

    turns, has_tools = [{"role": "system", "content": text()}] * draw(st.booleans()), draw(st.booleans())
    for _ in range(draw(st.integers(1, 3))):
        turns.append({"role": "user", "content": text()})
        if calls := [
            {"type": "function", "function": {"name": word(), "arguments": {"a": word()}}}
            for _ in range(draw(st.integers(0, 2 * has_tools)))
        ]:
            turns.append(answer(tool_calls=calls, **{"content": ""} if draw(st.booleans()) else {}))
            turns += [{"role": "tool", "content": word()} for _ in calls]
        turns.append(answer(weight=draw(st.integers(0, 1))))
    turns[-1]["weight"] = 1
    function = {"name": word(), "description": "", "parameters": {"type": "object", "properties": {}}}
    return Conversation(turns, [{"type": "function", "function": function}] if has_tools else None)


def words_in(value):
    return set(re.findall(r"w\d+w", str(value)))


def assert_learnt_as_written(source, conversation, tokenizer=None):
    template, rows, _ = encoded(source, conversation, tokenizer)
    tokenizer, turns = template.tokenizer, conversation.messages
    answers = [(sum(row[:at], []), row[at]) for row in rows for at in range(1, len(row), 2)]  # noqa: RUF017
    stops = tokenizer.convert_tokens_to_ids(template.stops)

    for at, (prompt, answer) in zip(conversation.answers, answers, strict=True):
        earlier = [turn | {"thinking": turn.get("reasoning_content")} for turn in turns[:at]]
        at_inference = tokenizer.apply_chat_template(earlier, conversation.tools, add_generation_prompt=True)
        assert prompt == at_inference["input_ids"]
        asked = [turn for turn in turns[:at] if turn["role"] != "assistant"]
        assert words_in([asked, conversation.tools]) <= words_in(tokenizer.decode(prompt))
        assert words_in(tokenizer.decode(answer)) == words_in(turns[at])
        assert [token in stops for token in answer] == [False] * (len(answer) - 1) + [True]
        whole = re.split(r"w\d+w", tokenizer.decode(prompt))[-1] + tokenizer.decode(answer)
        assert whole.count("<think>") <= whole.count("</think>") <= 1


@pytest.mark.parametrize("name", TEMPLATES)
@settings(max_examples=25)
@given(conversations())
def test_each_answer_and_nothing_else_is_learnt_after_the_prompt_that_inference_gives(name, conversation):
    assert_learnt_as_written(TEMPLATES[name], conversation)


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("markers", [["one<|z|>", "two<|z|>"]]),
        ("none", [["one<|endoftext|>", "two<|endoftext|>"]]),
        ("a closing token", [["one<|z|>", "two<|z|>"]]),
        ("another end for the last turn", [["one<|z|>", "two<|y|>"]]),
        ("channels that end alike", [["one<|y|>"], ["two<|y|>"]]),
        ("the next turn ends it", [["one<|user|>", "two<|user|>"]]),
        ("no token ends it", [["one<|endoftext|>"], ["two<|endoftext|>"]]),
        ("reasoning after the last question only", [["</think>one<|z|>"], ["</think>two<|z|>"]]),
    ],
)
def test_answers_share_a_row_unless_the_template_rewrites_them(name, rows):
    assert learnt(TEMPLATES[name], "1?", "one", "2?", "two") == rows


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("markers", "<think>Hm.</think>So.<|z|>"),
        ("reasoning cut out", "<think>Hm.</think>So.<|z|>"),
        ("reasoning closed and cut out", "Hm.</think>So.<|z|>"),
        ("reasoning opened and cut out", "Hm.</think>So.<|z|>"),
        ("reasoning after the last question only", "Hm.</think>So.<|z|>"),
    ],
)
def test_reasoning_between_tags_is_learnt_once(name, answer):
    assert learnt(TEMPLATES[name], "Why?", "<think>Hm.</think>So.") == [[answer]]


def test_a_template_is_extended_no_more_than_the_data_needs():
    system = Conversation([{"role": "system", "content": "s"}, *chat("a", "b")])
    assert encoded(TEMPLATES["a system prompt is refused"], Conversation(chat("a", "b")))[2] == []
    (note,) = encoded(TEMPLATES["a system prompt is refused"], system)[2]
    assert "to join system prompts" in note


def test_a_template_that_no_extension_mends_is_refused_with_the_row():
    with pytest.raises(JobError, match="row 1: the model's chat template leaves out the user message"):
        encoded(template(skip="m.role == 'user'"), Conversation(chat("a", "b")))


def test_an_endless_conversation_is_rendered_only_as_far_as_it_is_kept():
    new_tokenizer().chat_template = template()
    assert len(ChatTemplate(new_tokenizer()).exchanges(Conversation(chat(*"ab" * 5000)), 100)) == 16
