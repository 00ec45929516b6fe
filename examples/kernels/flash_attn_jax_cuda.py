"""flash-attn-jax, which calls the CUDA kernels of FlashAttention 2 through XLA's FFI."""

import ctypes
from importlib import import_module, metadata

import jax

from pytest_attn_conformance import attention_impl

# Its extension module needs the CUDA runtime, and does not find the one that pip installs.
runtime = metadata.distribution("nvidia-cuda-runtime-cu12")
ctypes.CDLL(str(runtime.locate_file("nvidia/cuda_runtime/lib/libcudart.so.12")))
flash_mha = import_module("flash_attn_jax").flash_mha

# It asks the driver for the number of multiprocessors, which no simulation can answer.
for name in ("flash_fwd", "flash_bwd"):
    import_module(f"flash_attn_jax.{name}").get_sm_count = lambda: jax.devices()[0].core_count


@attention_impl(
    backend="flash_mha_fwd|flash_mha_bwd",
    target="h100",
    dtypes=["bfloat16", "float16"],
    causal_alignment="bottom-right",
    unsupported=["unbatched"],
)
def attention(q, k, v, *, scale=None, is_causal=False, local_window_size=(-1, -1)):
    if isinstance(local_window_size, int):
        local_window_size = (local_window_size, local_window_size)
    return flash_mha(q, k, v, scale, is_causal, local_window_size)
