"""From the best checkpoint to a model that transformers loads."""
