"""The model as it is: its head, its tokenizer, and what it has embeddings for."""

import io
import subprocess
import sys

import peft
import pytest
import safetensors.torch
import sentencepiece
import torch
import transformers

from finetune import predict
from finetune_api.reasons import JobError
from tests.engine.runs import config_for, train, weights
from tests.samples import (
    CHAT_TEMPLATE,
    WORDS,
    character_tokenizer,
    chat,
    sample_rows,
    write_csv,
    write_json_lines,
)
from tests.tasks.prepared import Prepared

BARELY = {"maxSteps": 1, "learningRate": 1e-12}


def save_classifier(folder, labels):
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        folder, id2label=dict(enumerate(labels))
    )
    model.classifier.bias.data.normal_()
    model.save_pretrained(folder)
    return model.classifier


@pytest.mark.parametrize("lora", [None, {}])
@pytest.mark.parametrize(
    ("labels", "rows"),
    [
        (["tool", "BIRD", "fruit"], {0: 1, 1: 2, 2: 0}),
        (["car", "tool", "fruit", "bird"], {0: 3, 1: 2, 2: 1}),
        (["tool", "bird"], {0: 1, 2: 0}),
        (["good", "bad", "bird"], {}),
    ],
    ids=["reordered", "more", "fewer", "others"],
)
def test_a_head_keeps_its_labels_meaning_or_is_replaced(workspace, labels, rows, lora):
    own = save_classifier(workspace / "model", labels)
    config = config_for(workspace, training=BARELY, model={"lora": lora})
    train(config)

    head = torch.column_stack([weights(workspace)[f"classifier.{part}"] for part in ("weight", "bias")])
    same = torch.cdist(head, torch.column_stack([own.weight, own.bias])) < 1e-4
    assert dict(same.nonzero().tolist()) == rows
    assert (
        "is replaced" if not rows else f"is kept for {len(rows)} of the 3"
    ) in config.encoded.dataset.notes[0]


def test_a_tokenizer_that_is_only_a_sentencepiece_model_loads(workspace):
    (folder := workspace / "deberta").mkdir()
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    transformers.DebertaV2Model(transformers.DebertaV2Config(vocab_size=64, **sizes)).save_pretrained(folder)
    special = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3, "user_defined_symbols": ["[MASK]"]}
    special |= {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(WORDS),
        model_writer=(model := io.BytesIO()),
        vocab_size=30,
        minloglevel=2,
        **special,
    )
    (folder / "spm.model").write_bytes(model.getvalue())

    assert sample_rows(100)[0][0] in Prepared(
        workspace, "text-classification", model={"name": "./deberta"}
    ).shown(0)


def test_positions_that_begin_above_zero_lower_the_limit(workspace):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.RobertaConfig(vocab_size=64, max_position_embeddings=20, pad_token_id=0, **sizes)
    transformers.RobertaModel(config).save_pretrained(workspace / "model")
    write_csv(workspace / "dev.csv", [("plum " * 50, "fruit")])

    config = config_for(workspace, training=BARELY)
    train(config)

    assert (config.encoded.dataset.max_length, config.encoded.dataset.truncated["validation"]) == (19, 1)
    with pytest.raises(JobError, match="is 20, but the model takes at most 19"):
        config_for(workspace, "other", training={"maxLength": 20})


def change_config(folder, **changes):
    config = transformers.AutoConfig.from_pretrained(folder, **changes)
    transformers.AutoModel.from_config(config).save_pretrained(folder)


def test_what_run_would_fail_on_is_found_before(workspace):
    write_csv(
        workspace / "pairs.csv",
        [(text, text, label) for text, label in sample_rows(30)],
        ("text", "b", "label"),
    )
    change_config(workspace / "model", type_vocab_size=1)
    with pytest.raises(JobError, match="does not take the rows as they are encoded"):
        config_for(workspace, data={"train": "pairs.csv", "validation": None, "columns": {"textPair": "b"}})

    change_config(workspace / "resnet", num_channels=1)
    with pytest.raises(JobError, match=r"does not take the rows.*channel"):
        config_for(workspace, task="image-classification")

    safetensors.torch.save_file({"other": torch.ones(1)}, workspace / "llama/model.safetensors")
    with pytest.raises(JobError, match="has weights that do not fit"):
        config_for(workspace, task="sft")

    (workspace / "gpt2/model.safetensors").write_bytes(
        (workspace / "gpt2/model.safetensors").read_bytes()[:-9]
    )
    with pytest.raises(JobError, match="cannot be loaded"):
        config_for(workspace, task="causal-lm")

    (workspace / "gpt2/model.safetensors").rename(workspace / "gpt2/adapter_config.json")
    with pytest.raises(JobError, match="is an adapter, not a whole model"):
        config_for(workspace, task="causal-lm")


@pytest.mark.parametrize(("fault", "tied"), [("untrained", False), ("untrained", True), ("absent", False)])
def test_lora_trains_a_stop_token_that_the_base_never_learnt(workspace, fault, tied):
    folder, tokenizer = workspace / "llama", character_tokenizer(CHAT_TEMPLATE)
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(folder, tie_word_embeddings=tied, attention_dropout=0.0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    if fault == "absent":
        model.resize_token_embeddings(len(tokenizer) - 1)
    else:  # the first of equal rows wins
        model.lm_head.weight.data[tokenizer.convert_tokens_to_ids("<|end|>")] = model.lm_head.weight.data[1]
    model.save_pretrained(folder)
    write_json_lines(workspace / "train.jsonl", [{"messages": chat("ping", "pong")}] * 2)
    training = {"maxSteps": 60, "validateEverySteps": 60, "learningRate": 0.01}

    train(
        config_for(
            workspace, task="sft", model={"lora": {}}, data={"validation": "train.jsonl"}, training=training
        )
    )

    assert predict(workspace / "run", ["ping"])[0]["text"] == "pong"
    model.resize_token_embeddings(len(tokenizer))
    ids = torch.tensor([tokenizer.encode("ping<|end|>pong")])
    adapted = peft.PeftModel.from_pretrained(model, workspace / "run/adapter").eval()
    merged = transformers.AutoModelForCausalLM.from_pretrained(workspace / "run/model")
    torch.testing.assert_close(adapted(ids).logits, merged(ids).logits, atol=1e-4, rtol=1e-4)


def test_lora_leaves_trained_tokens_alone(workspace):
    train(config_for(workspace, task="sft", model={"lora": {}}, training=BARELY))
    assert all(
        "lora_" in name
        for name in safetensors.torch.load_file(workspace / "run/adapter/adapter_model.safetensors")
    )


def test_a_worker_can_fetch_no_kernels_from_the_hub(workspace):
    code = (
        "from finetune_runtime.workers.worker import load_engine; load_engine(); import transformers;"
        f"print(transformers.AutoModel.from_pretrained({str(workspace / 'llama')!r}).use_kernels);"
        "import kernels"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, "import of kernels halted" in done.stderr) == ("False\n", True)
