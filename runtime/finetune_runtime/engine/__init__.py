"""The training loop. It needs a process group and a folder, and knows nothing of Ray."""
