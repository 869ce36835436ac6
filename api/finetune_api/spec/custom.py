"""A user's own Ray Train script."""

from typing import Annotated

from pydantic import Field

from finetune_api.base import Rule, Section
from finetune_api.locations import SOURCE_PATTERN, VOLUME_PATTERN

NO_NUL = r"^[^\x00]*$"
REQUIREMENT = r"^[A-Za-z0-9][^\x00\n]*$"
_VARIABLE = r"^[A-Za-z_][A-Za-z0-9_]*$"

Text = Annotated[str, Field(pattern=NO_NUL, max_length=32_768)]


class Custom(Section):
    script: Annotated[str, Field(pattern=NO_NUL, min_length=1, max_length=1024)]
    """The Python file to run: a path within source. Without source, a path in the image or, when run
    locally, relative to the manifest."""
    source: Annotated[str, Field(pattern=SOURCE_PATTERN, max_length=2048)] | None = None
    """The script's code: configmap://name, or a folder or a zip or tar archive at https://, gs://, s3://,
    pvc://claim/path or a local path. It is the script's working directory."""
    args: Annotated[list[Text], Field(max_length=256)] = []
    """The script's arguments. No shell sees them."""
    env: Annotated[dict[str, Text], Field(max_length=128)] = {}
    """Environment variables for the script and its workers. For secret ones, see spec.secrets."""
    pip: Annotated[
        list[Annotated[str, Field(pattern=REQUIREMENT, max_length=512)]], Field(max_length=64)
    ] = []
    """Packages to install on every pod at each start, such as lightning==2.6.6."""
    mounts: Annotated[
        list[Annotated[str, Field(pattern=VOLUME_PATTERN, max_length=300)]], Field(max_length=16)
    ] = []
    """Storage for the script to read on a cluster: pvc://claim is at /mnt/claims/claim, gcsfuse://bucket at
    /mnt/buckets/bucket, and configmap://name at /mnt/configmaps/name."""

    rules = (
        Rule(
            "a name in env must be letters, digits and underscores, and not begin with FINETUNE_",
            f"self.env.all(name, name.matches('{_VARIABLE}') && !name.startsWith('FINETUNE_'))",
            lambda self: all(
                name.isascii() and name.isidentifier() and not name.startswith("FINETUNE_")
                for name in self.env
            ),
        ),
    )
