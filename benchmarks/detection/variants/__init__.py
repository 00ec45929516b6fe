"""Latent, top-k and tree attention, ALiBi and chunks: model-written faults and correct kernels.

Their writers saw the contracts, and neither the plan nor the bounds.
"""
