"""HLO inspection, targets and kernel models. The only place that touches private jax names."""
