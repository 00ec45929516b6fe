"""Finds a function's calls of fused kernels, and shows whether they do its work."""
