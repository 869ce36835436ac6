"""Reads, checks and encodes a job's inputs, a batch at a time. `finetune check` is this and nothing more."""
