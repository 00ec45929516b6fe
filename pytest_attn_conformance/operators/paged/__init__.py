"""Paged attention. It reads the cache, and leaves the rest to the oracle of attention."""

from ...registry import Flag

FLAG = Flag(
    "paged_impl",
    {
        "reference": "paged_reference:paged_attention",
        "reference-latent": "latent_reference:paged_attention",
        "reference-top-k": "top_k_reference:paged_attention",
        "tpu-paged": "paged_tpu:paged_attention",
        "tpu-ragged": "paged_tpu_ragged:paged_attention",
        "gpu-paged": "paged_gpu:paged_attention",
        "gpu-decode": "paged_gpu:decode_attention",
        "tokamax": "paged_tokamax:paged_attention",
        "cudnn": "paged_cudnn:paged_attention",
    },
)
