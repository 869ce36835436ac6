"""A sweep: trials of one job, on one preprocessed copy of its rows."""
