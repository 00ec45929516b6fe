"""What the frameworks share whose functions simply run: PyTorch and NumPy."""
