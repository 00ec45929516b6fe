"""The registry of operators and frameworks. It holds only strings, and so imports nothing."""

from collections.abc import Mapping
from typing import NamedTuple

ID_PREFIX = "attn-conformance/"
BUILT_INS = "pytest_attn_conformance.implementations"
FRAMEWORKS = {
    name: f"pytest_attn_conformance.frameworks.{name}.framework"
    for name in ("jax", "torch", "numpy")
}
"""The module that holds each one's `FRAMEWORK` and `start`."""


class Registration(NamedTuple):
    name: str
    option: str
    """The ini option and, with dashes, the flag that names an implementation."""
    decorator: str
    """The public name under which `module` declares an implementation."""
    built_ins: Mapping[str, str]
    """Names, and the `module:attr` under `implementations/` that each stands for."""

    @property
    def flag(self) -> str:
        return "--" + self.option.replace("_", "-")

    @property
    def entry_point_group(self) -> str:
        return f"pytest_attn_conformance.{self.name}"

    @property
    def module(self) -> str:
        """The module that holds this operator's `OPERATOR`."""
        return f"pytest_attn_conformance.operators.{self.name}.contract"


REGISTRATIONS = (
    Registration(
        "attention",
        "attn_impl",
        "attention_impl",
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
    ),
    Registration(
        "lstm",
        "lstm_impl",
        "lstm_impl",
        {
            "reference": "lstm_reference:lstm",
            "cudnn": "lstm_cudnn:lstm",
            "auto": "lstm_auto:lstm",
            "keras": "keras_adapters:lstm",
            "flax": "flax_adapters:lstm",
            "equinox": "equinox_adapters:lstm",
            "lstm_ref": "lstm_ref_adapter:lstm",
            "torch": "torch_nn:lstm",
            "keras-torch": "keras_torch:lstm",
            "onnxruntime": "onnxruntime_lstm:lstm",
        },
    ),
    Registration(
        "paged",
        "paged_impl",
        "paged_attention_impl",
        {
            "reference": "paged_reference:paged_attention",
            "tpu-paged": "paged_tpu:paged_attention",
            "tpu-ragged": "paged_tpu_ragged:paged_attention",
            "gpu-paged": "paged_gpu:paged_attention",
            "gpu-decode": "paged_gpu:decode_attention",
            "tokamax": "paged_tokamax:paged_attention",
            "cudnn": "paged_cudnn:paged_attention",
        },
    ),
)
