"""What cuDNN's LSTM wants: all weights in one flat vector, and lengths in place of a mask.

The vector holds W_ih [4H,in] and W_hh [4H,H] for each layer and direction in turn, then b_ih and
b_hh [4H] for each. cuDNN adds the two biases. Its gate order, i, f, g, o, is the contract's.
"""

from collections.abc import Sequence
from math import prod

import jax
import jax.numpy as jnp
from jax import Array


def pack_weights(
    kernels: Sequence[Array], recurrent_kernels: Sequence[Array], biases: Sequence[Array]
) -> Array:
    """Each list has an array for each layer and direction: [in,4H], [H,4H] and [4H]."""
    for kernel, recurrent, bias in zip(kernels, recurrent_kernels, biases, strict=True):
        gates = 4 * recurrent.shape[0]
        if (
            kernel.shape[1:] != (gates,)
            or recurrent.shape[1:] != (gates,)
            or bias.shape != (gates,)
        ):
            raise ValueError(
                "want a kernel [in,4H], a recurrent kernel [H,4H] and a bias [4H], "
                f"got {list(kernel.shape)}, {list(recurrent.shape)} and {list(bias.shape)}"
            )
    matrices = [w.T.ravel() for pair in zip(kernels, recurrent_kernels, strict=True) for w in pair]
    return jnp.concatenate(matrices + [b for bias in biases for b in (bias, jnp.zeros_like(bias))])


def unpack_weights(
    weights: Array,
    input_size: int,
    hidden_size: int,
    num_layers: int = 1,
    bidirectional: bool = False,
) -> tuple[list[Array], list[Array], list[Array]]:
    """The inverse of `pack_weights`; each bias is the sum of cuDNN's two."""
    H, directions = hidden_size, 2 if bidirectional else 1
    inputs = [input_size] * directions + [directions * H] * (directions * (num_layers - 1))
    shapes = [(4 * H, n) for size in inputs for n in (size, H)] + [(2, 4 * H)] * len(inputs)
    if weights.shape != (size := sum(map(prod, shapes)),):
        raise ValueError(f"these sizes take {size} weights in a vector, got {list(weights.shape)}")
    parts, start = [], 0
    for shape in shapes:
        parts.append(weights[start : start + prod(shape)].reshape(shape))
        start += prod(shape)
    matrices, biases = parts[: -len(inputs)], parts[-len(inputs) :]
    return [w.T for w in matrices[::2]], [w.T for w in matrices[1::2]], [b.sum(0) for b in biases]


def is_right_padded(mask: Array) -> Array | bool:
    """Whether no row of a [B,T] mask has a valid step after a padded one; traced if the mask is."""
    with jax.ensure_compile_time_eval():
        answer = (mask[:, 1:] <= mask[:, :-1]).all()
    return answer if isinstance(answer, jax.core.Tracer) else bool(answer)


def mask_to_lengths(mask: Array) -> Array:
    """int32 [B]. A mask with holes or left padding has no lengths, and is refused.

    A traced mask cannot be refused, so guard the call with `is_right_padded`.
    """
    if is_right_padded(mask) is False:
        raise ValueError("the mask is not right-padded: a valid step follows a padded one")
    return jnp.sum(mask, axis=1, dtype=jnp.int32)
