"""`finetune run`: a job on this machine."""
