"""Where data, models and output live: in a bucket, on a volume claim, on the Hub or at a plain path."""

import re

CLAIM_SCHEME = "pvc://"
FUSE_SCHEME = "gcsfuse://"
CONFIG_MAP_SCHEME = "configmap://"
UPLOAD_SCHEME = "upload://"
"""What `finetune submit` has put into the run folder."""
MOUNTS = {CLAIM_SCHEME: "/mnt/claims/", FUSE_SCHEME: "/mnt/buckets/", CONFIG_MAP_SCHEME: "/mnt/configmaps/"}

DNS_NAME = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
# The API server's regular expressions have no lookahead, so this spells out "has no ://".
_PATH = r"([^:]|:+[^:/]|:+/[^:/])+"
_STORAGE = rf"({CLAIM_SCHEME}{DNS_NAME}|(gs|s3|gcsfuse)://[A-Za-z0-9][-A-Za-z0-9_.]*)(/.*)?"
LOCATION_PATTERN = rf"^({_STORAGE}|{_PATH})$"
_INPUT = rf"{_STORAGE}|{UPLOAD_SCHEME}.+|{_PATH}"
INPUT_PATTERN = rf"^({_INPUT})$"
DATA_LOCATION_PATTERN = rf"^({_INPUT}|hf://datasets/[^/]+/.+)$"
VOLUME_PATTERN = rf"^(({CLAIM_SCHEME}|{CONFIG_MAP_SCHEME}){DNS_NAME}|{FUSE_SCHEME}[a-z0-9][-a-z0-9_.]*)$"
SOURCE_PATTERN = rf"^({_INPUT}|{CONFIG_MAP_SCHEME}{DNS_NAME}|https?://[^\s/@]+/\S+)$"


def is_address(location: str) -> bool:
    """Whether a location names storage, rather than a path on whichever machine reads it."""
    return "://" in location


def volume_of(location: str) -> str | None:
    """The root of the claim, ConfigMap or mounted bucket that a location is on, such as pvc://team."""
    found = re.match(f"({'|'.join(MOUNTS)})[^/]+", location)
    return found[0] if found else None


def claim_of(location: str) -> str | None:
    """The name of the claim that a location is on, if any."""
    if not location.startswith(CLAIM_SCHEME):
        return None
    return location.removeprefix(CLAIM_SCHEME).partition("/")[0]


def path_in_pod(location: str) -> str:
    return re.sub(f"^({'|'.join(MOUNTS)})", lambda scheme: MOUNTS[scheme[0]], location)


def as_locations(text: str) -> str:
    """Rewrites a pod's paths in a message to the locations that the user knows."""
    for scheme, folder in MOUNTS.items():
        text = text.replace(folder, scheme)
    return text
