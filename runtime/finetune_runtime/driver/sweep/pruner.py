"""Asynchronous successive halving (Li et al., 2020): which trials may go on after a validation."""

from collections import defaultdict

import numpy as np

from finetune_api.spec.sweep import Asha


class AshaPruner:
    """It keeps nothing that must last. After a restart it is fed the recorded validations again."""

    def __init__(self, settings: Asha | None) -> None:
        self._settings = settings
        self._scores: dict[int, list[float]] = defaultdict(list)

    def should_continue(self, validations: int, score: float) -> bool:
        """Call it once for each validation of each trial. A higher score is better."""
        if not self._settings:
            return True
        milestone, factor = self._settings.first_validation, self._settings.reduction_factor
        while milestone < validations:
            milestone *= factor
        if milestone > validations:
            return True
        earlier = self._scores[milestone]
        goes_on = not earlier or score >= np.quantile(earlier, 1 - 1 / factor)
        earlier.append(score)
        return bool(goes_on)
