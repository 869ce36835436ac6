"""What people see of a run: the HTML report, and the experiment trackers."""
