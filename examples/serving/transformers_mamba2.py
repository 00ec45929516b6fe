"""The chunked scan of Mamba-2 in transformers, which is linear attention under other names."""

import torch
from transformers.models.mamba2.modeling_mamba2 import mamba2_chunk_scan

from pytest_attn_conformance import linear_attention_impl


@linear_attention_impl
def scan(query, key, value, *, log_decay, initial_state=None):
    # It decays by dt A and writes dt x. With dt = 1, an A for each token broadcasts as it should.
    output, state = mamba2_chunk_scan(
        value,
        dt=torch.ones_like(log_decay),
        A=log_decay,
        B=key,
        C=query,
        chunk_size=256,  # The default of Mamba2Config.
        initial_states=None if initial_state is None else initial_state.mT,
        return_final_states=True,
    )
    return (output * key.shape[-1] ** -0.5).to(value.dtype), state.mT
