"""The kernel check of a PyTorch function or training step."""
