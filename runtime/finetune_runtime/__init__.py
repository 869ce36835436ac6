"""The training side of a job: the same code in a pod and on a laptop."""
