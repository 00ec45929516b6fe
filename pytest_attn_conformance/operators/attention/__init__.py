"""Attention, dense or packed: its contract, axes, inputs, oracle and bounds."""

from ...registry import Flag

FLAG = Flag(
    "attn_impl",
    {
        "reference": "reference:attention",
        "reference-packed": "packed_reference:attention",
        "blockwise": "blockwise:attention",
        "xla": "jax_nn:xla",
        "cudnn": "jax_nn:cudnn",
        "cudnn-packed": "packed_cudnn:attention",
        "splash": "splash:attention",
        "tpu-flash": "tpu_flash:attention",
        "triton": "triton:attention",
        "auto": "auto:attention",
        "keras": "keras_adapters:attention",
        "flax": "flax_adapters:linen_attention",
        "flax-nnx": "flax_nnx_adapter:nnx_attention",
        "equinox": "equinox_adapters:attention",
        "tokamax": "tokamax_adapter:attention",
        "torch": "torch_nn:attention",
        "flex": "torch_flex:attention",
        "keras-torch": "keras_torch:attention",
        "onnxruntime": "onnxruntime_attention:attention",
    },
    {
        **dict.fromkeys(("xla", "cudnn"), "jax's dot_product_attention"),
        **dict.fromkeys(("flax", "flax-nnx"), "flax's dot_product_attention"),
        "tpu-flash": "jax's flash_attention",
        "tokamax": "tokamax's dot_product_attention",
        "torch": "torch's scaled_dot_product_attention",
        "flex": "torch's flex_attention",
    },
)
