"""Chooses the fast path that trains, by checking and timing each on the job's own rows."""
