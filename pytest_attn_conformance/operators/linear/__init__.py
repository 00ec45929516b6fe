"""Linear attention and state-space models: their contract, axes, inputs, oracle and bounds."""

from ...registry import Flag

FLAG = Flag(
    "linear_impl",
    {
        "reference": "linear_reference:linear_attention",
        "chunked": "linear_chunked:linear_attention",
    },
)
