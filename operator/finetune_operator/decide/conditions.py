"""The standard conditions, which follow from the phase."""

from datetime import datetime
from typing import Literal

from finetune_api.reasons import Reason
from finetune_api.status import Condition, Phase, Status


def conditions_for(status: Status, now: datetime, check_passed: bool | None = None) -> list[Condition]:
    known = {condition.type: condition for condition in status.conditions}

    def put(kind: str, value: Literal["True", "False", "Unknown"], reason: str, message: str) -> None:
        if kind not in known or known[kind].status != value:
            known[kind] = Condition(
                type=kind, status=value, reason=reason, message=message, last_transition_time=now
            )

    has_pods = status.phase in (Phase.STARTING, Phase.RUNNING) and status.reason != Reason.READING_RESULT
    phases = (Phase.RUNNING, Phase.SUSPENDED, Phase.SUCCEEDED, Phase.FAILED)
    for kind, is_true in {
        "Admitted": has_pods,
        **{str(phase): status.phase == phase for phase in phases},
    }.items():
        if is_true or kind in known:
            put(
                kind,
                "True" if is_true else "False",
                status.reason or "",
                (status.message or "") if is_true else "",
            )
    if check_passed:
        put("Checked", "True", "Passed", "The data, the model and the output were found in order.")
    elif check_passed is False:
        put("Checked", "Unknown", "NotFinished", "The check did not finish. The job makes it when it starts.")
    return [condition.replace(observed_generation=status.observed_generation) for condition in known.values()]
