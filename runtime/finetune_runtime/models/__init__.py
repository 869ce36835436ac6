"""Pretrained models: finding and opening them, adapting them, and publishing the result."""
