"""What each pod's process, and `finetune run`, starts with."""
