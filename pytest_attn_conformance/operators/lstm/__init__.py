"""The LSTM: its contract, axes, inputs, oracle and bounds."""

from ...registry import Flag

FLAG = Flag(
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
    {"torch": "torch's LSTM"},
)
