"""One pure function, from what is observed of a job to its status and what to do."""
