"""Finding and opening the pretrained model, on the Hub or in a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
import torch
import transformers
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError
from safetensors import SafetensorError

from finetune_api.reasons import JobError, Reason
from finetune_api.spec import PretrainedModel
from finetune_workloads.runs.files import storage_error

DEFAULT_MAX_LENGTH = 512
_REFUSALS = (400, 401, 403, 404)


@dataclass(frozen=True)
class ModelSource:
    spec: PretrainedModel
    folder: Path | None
    """None for a model on the Hub."""
    revision: str | None

    def pinned(self) -> "ModelSource":
        """The same model at a fixed commit, so that a later attempt cannot load another."""
        if self.folder:
            return self
        with self._explained():
            config = hf_hub_download(self.spec.name, "config.json", revision=self.revision)
        return ModelSource(self.spec, None, Path(config).parent.name)

    def load(self, auto_class: Any, **options: Any) -> Any:
        with self._explained():
            return auto_class.from_pretrained(
                self.folder or self.spec.name,
                revision=self.revision or "main",
                trust_remote_code=self.spec.trust_remote_code,
                **options,
            )

    def load_weights(self, auto_class: Any, **options: Any) -> Any:
        """A model in fp32. Layers that the files lack, or hold in another size, are made anew."""
        model, loading = self.load(
            auto_class, dtype=torch.float32, ignore_mismatched_sizes=True, output_loading_info=True, **options
        )
        new = len(loading["missing_keys"]) + len(loading["mismatched_keys"])
        if new > len(model.state_dict()) / 2:  # transformers would only warn, and train from nothing
            raise self.unusable("has weights that do not fit its config.json. Save the model again.")
        return model

    def tokenizer(self) -> Any:
        tokenizer = self.load(transformers.AutoTokenizer)
        # Without its files, transformers makes a tokenizer that knows no word.
        if len(tokenizer) <= len(tokenizer.all_special_tokens):
            raise self.unusable("has no tokenizer files. Save the tokenizer beside the model.")
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token
        if tokenizer.pad_token is None:
            raise self.unusable("has no padding or end-of-text token. Choose another model.")
        return tokenizer

    def unusable(self, problem: str) -> JobError:
        return JobError(Reason.BAD_MODEL, f"spec.model.name: {self.folder or self.spec.name} {problem}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, ImportError, SafetensorError, httpx2.HTTPError) as error:
            raise self._explain(error) from error

    def _explain(self, error: Exception) -> JobError:
        causes: list[BaseException] = [error]
        while causes[-1].__cause__:
            causes.append(causes[-1].__cause__)
        statuses = [cause.response.status_code for cause in causes if isinstance(cause, HfHubHTTPError)]
        if isinstance(error, HFValidationError) or any(status in _REFUSALS for status in statuses):
            at = f" at revision {self.spec.revision}" if self.spec.revision else ""
            return self.unusable(
                f"is neither a folder nor a model that the Hugging Face Hub offers{at}."
                " Check the spelling; a private or gated model needs HF_TOKEN."
            )
        if any(isinstance(cause, httpx2.HTTPError | LocalEntryNotFoundError) for cause in causes):
            return JobError(
                Reason.HUB_UNREACHABLE,
                f"spec.model.name: {self.spec.name} is not a folder, and the Hugging Face Hub cannot be"
                " reached. Check the name and the network, or give a folder that holds the model.",
            )
        if "trust_remote_code" in str(error):
            return self.unusable("comes with its own code. If you trust it, set spec.model.trustRemoteCode.")
        if (
            isinstance(error, OSError)
            and error.errno
            and not isinstance(error, FileNotFoundError | PermissionError)
        ):
            return storage_error(error)
        return self.unusable(f"cannot be loaded: {str(error).strip().splitlines()[0]}")


def max_length_for(wanted: int | None, config: Any, tokenizer: Any) -> int:
    limit: int = tokenizer.model_max_length
    if (positions := getattr(config, "max_position_embeddings", None) or 0) > 0:
        limit = min(limit, positions)
    if wanted and wanted > limit:
        raise JobError(
            Reason.INVALID_SPEC, f"spec.training.maxLength: is {wanted}, but the model takes at most {limit}."
        )
    return wanted or min(limit, DEFAULT_MAX_LENGTH)
