"""`finetune run`: a job on this machine's own Ray."""
