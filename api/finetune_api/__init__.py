"""The contract between users, the operator and the training pods."""
