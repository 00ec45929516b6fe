"""Faults that need a real model's sizes. They are model-written, and no case was made for them."""

from .attention_model import FLASH
from .steps import faults_of

ATTENTION, LSTM = {}, {}
fault = faults_of(FLASH, "real models' sizes", ATTENTION)


def without_the_last(count, applies):
    def override(x, s):
        if applies(s):
            x = x.copy()
            x[..., -count:] = 0
        return x

    return override


# flash-attention#2552: dv is wrong for a head dim of 128 with a value dim of 96.
# Assumed: the last tile of features is left unwritten.
fault(
    "dvalue loses a tile at head dim 128 and value dim 96",
    "half+value-dim",
    dv=without_the_last(32, lambda s: (s.H, s.V) == (128, 96)),
)

# ik_llama.cpp#2031: one query, a head dim of 192, a value dim of 128, and 193 keys or more.
# Assumed: the head dim stands for the number of keys that are read.
fault(
    "decoding at head dim 192 and value dim 128 stops at 192 keys",
    "decode+value-dim",
    in_keys=lambda x, s: x & (s.col < s.H) if (s.H, s.V) == (192, 128) else x,
)
