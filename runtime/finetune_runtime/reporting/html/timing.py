"""Where a run's time went."""

from finetune_runtime.run_folder.attempts import AttemptRecord, steps_lost


def seconds_spent(records: list[AttemptRecord]) -> dict[str, float]:
    """Pods start before an attempt does, so that counts as waiting."""
    spent = dict.fromkeys(("Queued or waiting", "Preparing", "Training", "Lost and repeated"), 0.0)
    waiting_since = records[0].submitted.timestamp() if records and records[0].submitted else None
    for record, lost in zip(records, steps_lost([record.attempt for record in records]), strict=True):
        attempt, start = record.attempt, record.attempt.start_time.timestamp()
        training = record.heard_at - (record.training_since or record.heard_at)
        wasted = training * lost / max(1, lost, (attempt.last_step or 0) - (attempt.first_step or 0))
        spent["Queued or waiting"] += max(0, start - (waiting_since or start))
        spent["Preparing"] += record.heard_at - start - training
        spent["Training"] += training - wasted
        spent["Lost and repeated"] += wasted
        waiting_since = record.heard_at
    return spent
