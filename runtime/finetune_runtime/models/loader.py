"""Opening a pretrained model, on the Hub or in a folder, and saying why it cannot be."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import httpx2
import transformers
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError
from safetensors import SafetensorError

from finetune_api.reasons import JobError, Reason
from finetune_runtime.models.files import ModelFiles
from finetune_runtime.storage.errors import is_full, storage_error

_REFUSALS = (400, 401, 403, 404)


@dataclass(frozen=True)
class Loaded:
    model: Any
    missing_keys: set[str]
    """The parameters that no file had."""
    untrained_tokens: list[int] = field(default_factory=list)
    """Those in the data whose embeddings mean nothing yet."""


@dataclass(frozen=True)
class ModelLoader:
    files: ModelFiles
    revision: str | None
    trust_remote_code: bool

    def pinned(self) -> Self:
        """The same model at a fixed commit, so that a later attempt cannot load another."""
        if self.files.folder:
            return replace(self, revision=None)
        with self._explained():
            config = hf_hub_download(self.files.name, "config.json", revision=self.revision)
        return replace(self, revision=Path(config).parent.name)

    def config(self) -> Any:
        return self._load(transformers.AutoConfig)

    def weights(self, auto_class: Any, **settings: Any) -> Loaded:
        """In the files' own precision, and mapped from them. Layers that they lack are made anew."""
        model, loading = self._load(
            auto_class, True, dtype="auto", ignore_mismatched_sizes=True, output_loading_info=True, **settings
        )
        new = {*loading["missing_keys"], *(name for name, *_ in loading["mismatched_keys"])}
        if len(new) > len(model.state_dict()) / 2:  # transformers would only warn, and train from nothing
            raise self.files.unusable("has weights that do not fit its config.json. Save the model again.")
        return Loaded(model, new)

    def random_weights(self, auto_class: Any, **settings: Any) -> Loaded:
        config = self._load(transformers.AutoConfig, **settings)
        model = auto_class.from_config(config, dtype="float32", trust_remote_code=self.trust_remote_code)
        return Loaded(model, set(model.state_dict()))

    def tokenizer(self) -> Any:
        tokenizer = self._load(transformers.AutoTokenizer)
        # Without its files, transformers makes a tokenizer that knows no word.
        if len(tokenizer) <= len(tokenizer.all_special_tokens):
            raise self.files.unusable("has no tokenizer files. Save the tokenizer beside the model.")
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token
        if tokenizer.pad_token is None:
            raise self.files.unusable("has no padding or end-of-text token. Choose another model.")
        return tokenizer

    def tokenizer_with(self, token: str, called: str) -> Any:
        tokenizer = self.tokenizer()
        if getattr(tokenizer, token) is None:
            raise self.files.unusable(f"has no {called} token. Set spec.model.tokenizer to one that has.")
        return tokenizer

    def image_processor(self) -> Any:
        # torchvision's, where it is installed, would give slightly other pixels.
        return self._load(transformers.AutoImageProcessor, backend="pil")

    def _load(self, auto_class: Any, with_weights: bool = False, **options: Any) -> Any:
        name = self.files.local(with_weights)
        with self._explained():
            return auto_class.from_pretrained(
                name, revision=self.revision or "main", trust_remote_code=self.trust_remote_code, **options
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, ImportError, SafetensorError, httpx2.HTTPError) as error:
            raise self._explain(error) from error
        except RuntimeError as error:
            if not _is_failed_download(error):
                raise
            raise self._explain(error) from error

    def _explain(self, error: Exception) -> JobError:
        causes: list[BaseException] = [error]
        while causes[-1].__cause__:
            causes.append(causes[-1].__cause__)
        statuses = [cause.response.status_code for cause in causes if isinstance(cause, HfHubHTTPError)]
        if isinstance(error, HFValidationError) or any(status in _REFUSALS for status in statuses):
            at = f" at revision {self.revision}" if self.revision else ""
            return self.files.unusable(
                f"is neither a folder nor a model that the Hugging Face Hub offers{at}."
                " Check the spelling; a private or gated model needs HF_TOKEN, of an account that may use it."
            )
        if full := next(filter(is_full, causes), None):
            return storage_error(full)
        if any(isinstance(cause, httpx2.HTTPError | LocalEntryNotFoundError) for cause in causes):
            return JobError(
                Reason.HUB_UNREACHABLE,
                f"{self.files.field}: {self.files.name} is not a folder, and the Hugging Face Hub cannot be"
                " reached. Check the name and the network, or give a folder that holds the model.",
            )
        if failed := next(filter(_is_failed_download, causes), None):
            problem = f"the download of {self.files.name} from the Hugging Face Hub failed: {failed}"
            return JobError(Reason.HUB_UNREACHABLE, f"{self.files.field}: {problem}")
        if "trust_remote_code" in str(error):
            return self.files.unusable(
                "comes with its own code. If you trust it, set spec.model.trustRemoteCode."
            )
        if (
            isinstance(error, OSError)
            and error.errno
            and not isinstance(error, FileNotFoundError | PermissionError)
        ):
            return storage_error(error)
        return self.files.unusable(f"cannot be loaded: {str(error).strip().splitlines()[0]}")


def _is_failed_download(error: BaseException) -> bool:
    """Weights come through hf_xet, whose errors are of Python's plain types and have no number."""
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__))
    is_plain = type(error) in (OSError, RuntimeError) and not getattr(error, "errno", None)
    is_of_network = isinstance(error, ConnectionError | TimeoutError)
    return (is_plain or is_of_network) and hf_hub_download.__module__ in modules
