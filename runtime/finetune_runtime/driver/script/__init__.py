"""`task: custom`. The driver runs in a sidecar, and a launcher in the user's image runs the script."""
