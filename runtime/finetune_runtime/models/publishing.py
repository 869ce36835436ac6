"""The upload to the Hugging Face Hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx2
from huggingface_hub import HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled, RepositoryNotFoundError

from finetune_api.reasons import JobError, Reason
from finetune_api.spec import Publish

_PASSING_STATUSES = (408, 429)
_WRITING = {"repo.write", "repo.contribute.write"}


def require_publishable(publish: Publish) -> None:
    """Finds what would stop the upload before the training does, and makes nothing."""
    if not get_token():
        raise _refused("there is no HF_TOKEN. Give the job one that may write.")
    with _explained(publish):
        try:
            _require_visibility(publish)
        except RepositoryNotFoundError:
            _require_right_to_create(publish.repo.partition("/")[0])
        else:
            HfApi().auth_check(publish.repo, write=True)


def _require_right_to_create(owner: str) -> None:
    account = HfApi().whoami()  # strictly rate-limited, and so asked only here
    roles = {account["name"]: "write"} | {
        org["name"]: org.get("roleInOrg") for org in account.get("orgs", [])
    }
    token = account.get("auth", {}).get("accessToken", {})
    if token.get("role") == "read":
        raise _refused("HF_TOKEN may only read. Give the job one that may write.")
    owners = [name for name, role in roles.items() if role != "read"]
    if token.get("role") == "fineGrained":
        scopes = token.get("fineGrained", {}).get("scoped", [])
        granted = [scope["entity"].get("name") for scope in scopes if _WRITING & set(scope["permissions"])]
        owners = [name for name in owners if name in granted]
    if owner.casefold() not in map(str.casefold, owners):
        others = f"only for {', '.join(owners)}" if owners else "for no one"
        raise _refused(
            f"HF_TOKEN can make repositories {others}. Give the job one that may write to {owner}."
        )


def upload(publish: Publish, folder: Path) -> None:
    with _explained(publish):
        HfApi().create_repo(publish.repo, private=publish.private, exist_ok=True)
        _require_visibility(publish)  # one that exists stays as it is
        HfApi().upload_folder(
            repo_id=publish.repo,
            folder_path=folder,
            commit_message="Upload the fine-tuned model",
            # An earlier model's files would be loaded instead of these.
            delete_patterns=["model*.safetensors*", "adapter_*", "config.json"],
        )


def _require_visibility(publish: Publish) -> None:
    if not HfApi().model_info(publish.repo).private and publish.private:
        raise _refused(
            f"{publish.repo} is public. Name another repository, or set spec.publish.private to false."
        )


def _refused(problem: str) -> JobError:
    return JobError(Reason.PUBLISH_REFUSED, f"spec.publish: {problem}")


@contextmanager
def _explained(publish: Publish) -> Iterator[None]:
    try:
        yield
    except (httpx2.HTTPError, OfflineModeIsEnabled, ConnectionError, TimeoutError) as error:
        status = error.response.status_code if isinstance(error, HfHubHTTPError) else 500
        if status < 500 and status not in _PASSING_STATUSES:
            raise _refused(
                f"the Hub answers {status} for {publish.repo}. Check that HF_TOKEN may write to it."
            ) from error
        raise JobError(
            Reason.HUB_UNREACHABLE, f"spec.publish: the Hugging Face Hub cannot be reached: {error}"
        ) from error
