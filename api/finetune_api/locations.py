"""Where data, models and output live: in a bucket, on a volume claim, on the Hub or at a plain path."""

import re

CLAIM_SCHEME = "pvc://"
CLAIM_MOUNTS = "/mnt/claims"

DNS_NAME = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
# The API server's regular expressions have no lookahead, so this spells out "has no ://".
_PATH = r"([^:]|:+[^:/]|:+/[^:/])+"
_STORAGE = rf"({CLAIM_SCHEME}{DNS_NAME}|(gs|s3)://[A-Za-z0-9][-A-Za-z0-9_.]*)(/.*)?"
LOCATION_PATTERN = rf"^({_STORAGE}|{_PATH})$"
DATA_LOCATION_PATTERN = rf"^({_STORAGE}|hf://datasets/[^/]+/.+|{_PATH})$"


def is_address(location: str) -> bool:
    """Whether a location names storage, rather than a path on whichever machine reads it."""
    return "://" in location


def claim_of(location: str) -> str | None:
    """The name of the claim that a location is on, if any."""
    if not location.startswith(CLAIM_SCHEME):
        return None
    return location.removeprefix(CLAIM_SCHEME).partition("/")[0]


def path_in_pod(location: str) -> str:
    return re.sub(f"^{CLAIM_SCHEME}", f"{CLAIM_MOUNTS}/", location)


def as_locations(text: str) -> str:
    """Rewrites a pod's paths in a message to the locations that the user knows."""
    return text.replace(f"{CLAIM_MOUNTS}/", CLAIM_SCHEME)
