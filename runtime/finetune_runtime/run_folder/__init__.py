"""The run folder: everything that outlives an attempt. docs/run-folder.md describes the format."""
