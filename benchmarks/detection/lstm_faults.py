"""Faults of an LSTM, each a change to one or two steps of the model."""

import numpy as np

from .lstm_model import F32, LOOP, sigmoid
from .steps import faults_of, first, to, zero

FAULTS = {}
PADDED = "lengths|mask"


def gates_read_as(order):
    """The weights' four blocks of columns are taken to be these gates."""
    blocks = [order.index(gate) for gate in "ifgo"]
    return lambda z, s: z.reshape(s.B, 4, s.H)[:, blocks].reshape(z.shape)


def untransposed(w, s):
    return w.reshape(w.shape[::-1]).T


def through(dtype):
    return lambda x, s: x.astype(dtype).astype(F32)


def every(count, override):
    """An override that holds at every `count`-th step."""
    return lambda x, s: override(x, s) if s.t % count == count - 1 else x


def changing(name, change):
    return lambda found, s: {n: change(x) if n.startswith(name) else x for n, x in found.items()}


def prefix(lengths, s):
    return np.arange(s.T) < lengths[:, None]


# fmt: off
fault = faults_of(LOOP, "cell", FAULTS)
fault("gates in the order i, g, f, o", named="order i, g, f, o", z=gates_read_as("igfo"))
fault("gates in the order i, o, f, g", named="order i, o, f, g", z=gates_read_as("iofg"))
fault("gates interleaved", z=lambda z, s: z.reshape(s.B, s.H, 4).mT.reshape(z.shape))
fault("forget bias of 1", named="extra bias of 1", zf=lambda z, s: z + 1)
fault("hard sigmoid", f=lambda x, s: (0.2 * s.zf + 0.5).clip(0, 1))
fault("output gate inside tanh", new_h=lambda x, s: np.tanh(s.o * s.new_c))
fault("old cell squashed", squashed=lambda x, s: np.tanh(s.c))
fault("input gate coupled to forget", i=lambda x, s: 1 - sigmoid(s.zf))

fault = faults_of(LOOP, "state and lengths", FAULTS)
fault("h0 and c0 swapped", named="are swapped", h0=lambda x, s: s.given["c0"].astype(F32).reshape(
      x.shape), c0=lambda x, s: s.given["h0"].astype(F32).reshape(x.shape))
fault("c0 ignored", named="c0 is ignored", c0=zero)
fault("first example's h0", h0=first(1))
fault("final states swapped", final=lambda x, s: x[::-1])
fault("c_n squashed", c_n=lambda x, s: np.tanh(x))
fault("lengths ignored", "lengths", "seq_lengths is ignored", lengths=lambda x, s: 0 * x + s.T)
fault("length is inclusive", "lengths", "one too long", lengths=lambda x, s: x + 1)
fault("lengths sorted, the batch not", "lengths", lengths=lambda x, s: np.sort(x)[::-1])
fault("length 0 runs one step", "lengths", lengths=lambda x, s: np.maximum(x, 1))
fault("length 0 wraps to the last step", "lengths", lengths=lambda x, s: (x - 1) % s.T + 1)
fault("an empty mask row returns zeros", "mask", h_n=lambda x, s: x * s.valid.any(1)[:, None])
fault("cell runs on through padding", PADDED, next_c=lambda x, s: s.new_c)
fault("h_n is the last row of y", PADDED + "+!reverse+!stacked", h_n=lambda x, s: s.y[None, :, -1])
fault("state reset at padding", PADDED, next_h=lambda x, s: x * s.live)
fault("first example's mask", "mask", mask=first(0))
fault("steps stop at the longest length, counted from the end", PADDED + "+reverse",
      order=lambda x, s: x[: s.T - (~s.valid.any(0))[::-1].cumprod().sum()])
fault("steps stop once every example is padded", "mask",
      mask=lambda x, s: x & np.logical_and.accumulate(x.any(0)))
fault("state reset every 64 steps", next_c=every(64, zero))
fault("steps past the last chunk of 8 dropped",
      valid=lambda x, s: x & (np.arange(s.T) < max(s.T // 8 * 8, 8)))
fault("lengths held in 8 bits", "lengths", lengths=lambda x, s: x.astype(np.int8))
fault("one step skips the recurrence", named="h0 is ignored", U=lambda x, s: x * (s.T > 1))
fault("a batch of one is squeezed", results=lambda x, s: x | {"h_n": x["h_n"].squeeze()})

fault = faults_of(LOOP, "direction and packing", FAULTS)
fault("reverse ignored", "reverse", "reverse is ignored", reverse=to(False))
fault("reverse=False counts as given", "!stacked", "reverse is ignored|the call is reversed",
      reverse=lambda x, s: "reverse" in s.given)
fault("reversed y left in processing order", "reverse", sequence=lambda x, s: x[:, ::-1])
fault("reverse starts in the padding", "reverse+" + PADDED, "(lengths|mask) is ignored",
      steps=lambda x, s: x | True)
fault("reverse flips x but not the mask", "reverse+mask", "right padding",
      mask=lambda x, s: x[:, ::-1])
fault("mask read as right padding", "mask", "right padding", mask=lambda x, s: prefix(x.sum(1), s))
fault("holes in the mask filled", "mask", mask=lambda x, s: np.logical_or.accumulate(x, 1)
      & np.logical_or.accumulate(x[:, ::-1], 1)[:, ::-1])
fault("backward direction starts in the padding", "bidirectional+" + PADDED,
      steps=lambda x, s: x | s.reverse)
fault("upper layers ignore the padding", "deep+" + PADDED,
      steps=lambda x, s: x | (s.index >= s.directions))
fault("length 0 zeroes the backward direction's state", "bidirectional+" + PADDED,
      final=lambda x, s: [a * (s.valid.any(1) | (not s.reverse))[:, None] for a in x])
fault("directions' weights swapped", "bidirectional", "weights are swapped",
      weight_index=lambda x, s: x ^ 1)
fault("directions' outputs swapped", "bidirectional", outputs=lambda x, s: x[::-1])
fault("both directions run forward", "bidirectional", reverse=to(False))
fault("states ordered by direction, then layer", "bidirectional+deep",
      state_index=lambda x, s: x % 2 * len(s.layers) + x // 2)
fault("every layer starts from the first state", "deep", state_index=lambda x, s: x % s.directions)
fault("layers past the second reuse its weights", "deep",
      weight_index=lambda x, s: min(x, s.directions + x % s.directions))
fault("kernel not transposed", named="when kernel is reshaped", W=untransposed)
fault("recurrent kernel not transposed", named="recurrent_kernel is reshaped", U=untransposed)
fault("kernels swapped when I = H", W=lambda x, s: s.given.get("recurrent_kernel", x).astype(F32)
      if len(x) == s.H else x)
fault("bias packed twice", named="added twice", b=lambda x, s: 2 * x)
fault("inputs cut at H", W=lambda x, s: x * (np.arange(len(x)) < s.H)[:, None])
fault("hidden units cut at 64", U=lambda x, s: x * (np.arange(s.H) < 64)[:, None])

fault = faults_of(LOOP, "extreme values", FAULTS)
fault("cell clipped at 50", new_c=lambda x, s: x.clip(-50, 50))
fault("tanh overflows", squashed=lambda x, s: np.expm1(2 * s.new_c) / (np.exp(2 * s.new_c) + 1))
fault("sigmoid overflows", i=lambda x, s: np.exp(s.zi) / (1 + np.exp(s.zi)))
fault("gates clipped at 8", z=lambda x, s: x.clip(-8, 8))

fault = faults_of(LOOP, "backward only", FAULTS)
fault("cotangent of c_n ignored", dc_n=zero)
fault("cotangent of h_n ignored", dh_n=zero)
fault("dc0 is zero", named="dc0 is zero", gradients=changing("c0", np.zeros_like))
fault("dbias doubled", named="dbias.* is 2 times", gradients=changing("bias", lambda x: 2 * x))
fault("final cotangents enter at step T", PADDED, earlier_dc=lambda x, s: x * s.live)
fault("backward runs through padding", PADDED, live_again=lambda x, s: x | True)
fault("backward truncated every 32 steps", earlier_dc=every(32, zero))
fault("weight gradients overwritten, not summed", dU=lambda x, s: s.h.T @ s.dz
      if hasattr(s, "dz") and s.dz.shape[0] == s.B else x)
fault("forget gradient uses the new cell",
      dzf=lambda x, s: s.d_new_c * (s.f * s.c + s.i * s.g) * s.f * (1 - s.f))
fault("gate gradients clipped at 5", dz=lambda x, s: x.clip(-5, 5))
fault("dx from one direction", "bidirectional", dxs=lambda x, s: x[:1])
fault("training forward ignores the lengths", "training+lengths", lengths=lambda x, s: x + s.T)

fault = faults_of(LOOP, "precision", FAULTS)
fault("float32 state kept in float16", "!half", next_c=through("float16"))
fault("float32 weights rounded to bfloat16", "!half", U=through("bfloat16"))
fault("float16 computed in bfloat16", "half", z=through("bfloat16"), next_c=through("bfloat16"))
fault("tanh good to four digits", g=lambda x, s: x.round(4))
fault("c_n left in float32", "half", results=lambda x, s: x | {"c_n": x["c_n"].astype(F32)})
# fmt: on
