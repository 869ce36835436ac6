"""How often to save, from what the job's own saves have taken."""

import math
from dataclasses import dataclass

from finetune_api.spec import BuiltInSpec
from finetune_api.spec.root import SAVE_SECONDS

_NOTICE_SECONDS = 10  # of the 15 that a spot node's pods get
_SHARE_FOR_SAVING = 0.02
_SECONDS_AT_RISK = 60
_SECONDS_BETWEEN_RECLAIMS = 4 * 3600  # an assumption: clouds give no figure


@dataclass(frozen=True)
class SaveTimes:
    whole: float | None = None
    """Seconds until the last save was committed. None before the first."""
    pause: float = 0
    """The part of them for which training waited."""


def save_interval(spec: BuiltInSpec, times: SaveTimes) -> int:
    """0 for never."""
    if spec.checkpoint.every_seconds is not None:
        return spec.checkpoint.every_seconds
    affordable, whole = times.pause / _SHARE_FOR_SAVING, times.whole
    if not spec.compute.spot or (whole is not None and whole <= _NOTICE_SECONDS):
        wanted = max(SAVE_SECONDS, affordable)
    elif affordable <= (short := _SECONDS_AT_RISK - (whole or 0)):
        wanted = short
    else:  # Young's interval, which loses the least to saves and to reclaims together
        wanted = math.sqrt(2 * times.pause * _SECONDS_BETWEEN_RECLAIMS)
    return math.ceil(max(wanted, whole or 0))
