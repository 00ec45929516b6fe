"""PyTorch's `scaled_dot_product_attention` and `nn.LSTM`, with their known faults."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from pytest_attn_conformance import KnownFailure, attention_impl, lstm_impl

_LARGE_GROUPS = "gqa-16x2|gqa-many-24x2|gqa-many-32x2|mqa-large"


attention = attention_impl(
    scaled_dot_product_attention,
    convention="sdpa",
    strict=["empty-rows", "vmap"],
    backend="flash",
    # PyTorch's rules on the CPU. Every other call takes its math path, in silence.
    fused_when="!bias+!mask-3d+!dropout+!value-dim+!strides-last+!unbatched"
    + "+mha" * (torch.__version__ < "2.9"),
    known_failures=[
        KnownFailure(
            when="causal+scale-zero|scale-negative",
            kinds=["not-finite"],
            reason="a causal call with a scale of 0 or less gives NaN",
        ),
        KnownFailure(
            when=f"bfloat16|float16+{_LARGE_GROUPS}|tall-long-33000x6",
            kinds=["gradient"],
            arrays=["dkey", "dvalue"],
            reason="the gradients of key and value are summed in half precision",
        ),
        KnownFailure(
            when="bias-1d",
            kinds=["raised"],
            match="Dimension out of range",
            reason="a bias with one axis raises",
        ),
        KnownFailure(
            when="vmap-all|vmap-options+bias+!bias-3d+!unbatched+!value-dim",
            kinds=["raised"],
            match="not differentiable with respect to argument 'attn_mask'",
            reason="under vmap, a mapped bias reaches the kernel that cannot differentiate it",
        ),
    ],
    on={
        "gpu": {
            # Which kernel CUDA prefers depends on the GPU. The efficient one takes all of these.
            "backend": "fused",
            "fused_when": "mha+!unbatched+!strides-last+!bias-1d+!mask-rows+!vmap",
            # On a float32 bias with half inputs the efficient kernel raises. With a scale of 0 or
            # less the flash kernel gives NaN, as on the CPU, where another kernel may not.
            "unsupported": ["bias-float32", "scale-zero|scale-negative"],
            "known_failures": [],
        }
    },
)


@lstm_impl(
    framework="torch",
    stacked=True,
    backend="onednn",
    fused_when="float32+!lengths",  # In half precision it depends on the processor.
    unsupported=["zero-length"],  # It cannot be packed.
    known_failures=[
        KnownFailure(
            when=f"autocast-float32+{dtype}+{equal_lengths}",
            kinds=["raised"],
            match="could not create a primitive descriptor",
            targets=["cpu"],
            reason="autocast gives oneDNN a dtype that it lacks on this processor",
        )
        for dtype in ("float16", "bfloat16")
        if dtype == "float16" or not torch.ops.mkldnn._is_mkldnn_bf16_supported()
        for equal_lengths in ("!lengths", "one-step|batch-of-one")
    ],
    on={
        "gpu": {
            "backend": "fused",  # cuDNN, or MIOpen on AMD's.
            "fused_when": "!bfloat16",
            "unsupported": ["zero-length", "autocast+bfloat16"],  # It autocasts to float16 only.
        }
    },
)
def lstm(
    x: Tensor,
    h0: Tensor,
    c0: Tensor,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any,
    *,
    seq_lengths: Tensor | None = None,
    bidirectional: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    if h0.ndim == 2:
        weights = [kernel], [recurrent_kernel], [bias]
        y, h_n, c_n = lstm(x, h0[None], c0[None], *weights, seq_lengths=seq_lengths)
        return y, h_n[0], c_n[0]

    layers = len(h0) // (1 + bidirectional)
    module = torch.nn.LSTM(
        x.shape[-1],
        h0.shape[-1],
        layers,
        batch_first=True,
        bidirectional=bidirectional,
        device="meta",
    )
    # Its gates are the contract's. Its matrices are transposed, and it adds two biases.
    cells = zip(kernel, recurrent_kernel, bias, strict=True)
    values = [w for k, r, b in cells for w in (k.T, r.T, b, torch.zeros_like(b))]
    # On a GPU it moves its parameters into one buffer, so they have to be copies.
    copies = (w.clone(memory_format=torch.contiguous_format) for w in values)
    parameters = dict(zip(module.state_dict(), copies, strict=True))
    steps: Any = x
    if seq_lengths is not None:
        steps = pack_padded_sequence(x, seq_lengths.cpu(), batch_first=True, enforce_sorted=False)
    state = h0.contiguous(), c0.contiguous()  # cuDNN takes no other.
    y, (h_n, c_n) = torch.func.functional_call(module, parameters, (steps, state))
    if seq_lengths is not None:
        y, _ = pad_packed_sequence(y, batch_first=True, total_length=x.shape[1])
    return y, h_n, c_n
