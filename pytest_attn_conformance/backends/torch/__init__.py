"""PyTorch's devices, its kernel check, and Triton's interpreter."""
