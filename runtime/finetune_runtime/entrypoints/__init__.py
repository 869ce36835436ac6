"""The entrypoints of the workloads image."""
