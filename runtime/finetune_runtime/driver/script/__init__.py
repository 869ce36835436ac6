"""`task: custom`. A steward in our image keeps the run folder; a launcher in the user's runs the script."""
