import math

import pytest
import torch
import transformers

from finetune_api.reasons import JobError
from finetune_runtime.tasks.common.text_blocks import special_tokens_around
from tests.engine.runs import config_for, train
from tests.samples import character_tokenizer, write_json_lines
from tests.tasks.prepared import Prepared


def test_documents_are_joined_and_no_token_is_dropped(workspace):
    write_json_lines(
        workspace / "a.jsonl", [{"text": "abcde"}, {"text": ""}, {"text": "fghijklmn"}, {"text": "op"}]
    )
    job = Prepared(workspace, "causal-lm", data={"train": "a.jsonl"}, training={"maxLength": 8})

    assert [job.shown(row) for row in range(3)] == [
        "abcde<|endoftext|>fg",
        "hijklmn<|endoftext|>",
        "op<|endoftext|>",
    ]
    assert job.learnt(2) == "p<|endoftext|>"
    assert (job.dataset.rows["train"], job.dataset.skipped["train"], job.dataset.truncated["train"]) == (
        3,
        1,
        0,
    )


def test_the_loss_and_perplexity_are_those_of_transformers(workspace):
    job = Prepared(workspace, "causal-lm", training={"precision": "fp32", "maxSteps": 2})
    trained, _ = train(job.config)

    batch = job.batch(split="validation")
    model = transformers.AutoModelForCausalLM.from_pretrained(job.config.run_folder.local_path / "model")
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    loss = model(batch["input_ids"], attention_mask=batch["attention_mask"], labels=labels).loss.item()
    assert trained.best.metrics == pytest.approx({"loss": loss, "perplexity": math.exp(loss)}, rel=1e-5)


def test_masks_are_new_each_epoch_and_belong_to_the_row(workspace):
    job = Prepared(workspace, "masked-lm")
    first, second, fixed = job.batch(epoch=0), job.batch(epoch=1), job.batch(epoch=None)
    mask, special = job.task.processor.mask_token_id, torch.tensor(job.task.processor.all_special_ids)

    assert not first["positions"].equal(second["positions"])
    assert fixed["input_ids"].equal(job.batch(epoch=None)["input_ids"])
    assert job.batch([7, 3], epoch=1)["input_ids"][1].equal(second["input_ids"][3])
    assert not torch.isin(first["labels"], special).any()
    assert len(first["labels"]) / (job.dataset.tokens.total - 2 * job.dataset.rows["train"]) == pytest.approx(
        0.15, abs=0.01
    )
    assert (first["input_ids"] == mask).sum() / len(first["labels"]) == pytest.approx(0.8, abs=0.1)
    assert job.shown(0).startswith("[CLS]")
    assert job.shown(0).endswith("[SEP]")


def test_a_tokenizers_frame_is_found_whatever_letters_it_knows():
    bases = transformers.GPT2Tokenizer(
        vocab={"<|endoftext|>": 0, "G": 1}, merges=[], pad_token="<|endoftext|>"
    )
    assert special_tokens_around(bases) == ([], [])
    assert special_tokens_around(transformers.BertTokenizer()) == ([2], [3])


def test_the_masked_loss_is_that_of_transformers(workspace):
    job = Prepared(workspace, "masked-lm")
    batch, model = job.batch(), transformers.AutoModelForMaskedLM.from_pretrained(workspace / "model")
    labels = torch.full_like(batch["input_ids"], -100).put_(batch["positions"], batch["labels"])

    theirs = model(batch["input_ids"], batch["attention_mask"], labels=labels).loss
    torch.testing.assert_close(job.task.loss(model, batch) / len(batch["labels"]), theirs)


@pytest.mark.parametrize("from_scratch", [False, True])
def test_another_tokenizer_gets_embeddings_for_its_tokens(workspace, from_scratch):
    tokenizer = character_tokenizer()
    tokenizer.add_tokens(["apple", "crow"])
    tokenizer.save_pretrained(workspace / "other")
    if from_scratch:
        (workspace / "gpt2/model.safetensors").unlink()

    train(
        config_for(workspace, task="causal-lm", model={"tokenizer": "./other", "fromScratch": from_scratch})
    )

    exported = transformers.pipeline("text-generation", model=str(workspace / "run/model"))
    assert exported.model.lm_head.out_features == len(exported.tokenizer) == len(tokenizer)
    assert exported.model.config.use_cache


def test_half_a_surrogate_pair_is_refused_with_its_row(workspace):
    (workspace / "a.jsonl").write_text('{"text": "a"}\n{"text": "\\ud83d"}')
    with pytest.raises(JobError, match="row 2: half of a surrogate"):
        Prepared(workspace, "causal-lm", data={"train": "a.jsonl"})
