"""Small parts that every process uses, and that know nothing of training."""
