"""Runs a function of torch tensors."""
