"""Run as a program with nothing of ours: prints the logits that exported models give."""

import json
import sys

import torch
import transformers


def outputs(folder, pipeline, example, labels):
    transformers.utils.logging.disable_progress_bar()
    loaded = transformers.pipeline(pipeline, model=folder)
    inputs = loaded.preprocess(example)
    with torch.no_grad():
        logits = loaded.model(
            **{name: value for name, value in inputs.items() if torch.is_tensor(value)}
        ).logits
    assert not labels or list(loaded.model.config.id2label.values()) == labels
    return logits.tolist()


if __name__ == "__main__":
    sys.modules["peft"] = sys.modules["bitsandbytes"] = sys.modules["finetune_runtime"] = None
    print(json.dumps({name: outputs(*request) for name, request in json.load(sys.stdin).items()}))
