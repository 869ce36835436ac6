"""One attempt at a job, from the run folder's state to the next."""
