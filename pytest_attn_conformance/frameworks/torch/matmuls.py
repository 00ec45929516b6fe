"""What PyTorch's settings let it round float32 operands to."""

import torch

from ...core.precision import BFLOAT16, SPLIT, TF32


def roundoff(device: str, operator: str) -> float:
    """cuDNN's LSTM has a setting of its own, and takes TF32 by default."""
    gpu = device == "cuda"
    settings = _settings(gpu, operator == "lstm")
    if gpu:
        return TF32 if "tf32" in settings else SPLIT
    if "bf16" in settings and torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return BFLOAT16
    has_tf32 = getattr(torch.cpu, "_is_amx_fp16_supported", bool)
    return TF32 if "tf32" in settings and has_tf32() else 0.0


def _settings(gpu: bool, recurrent: bool) -> list[str]:
    backends = torch.backends
    if hasattr(backends, "fp32_precision"):  # From torch 2.9 on, when the older flags may raise.
        matmul, rnn = (backends.cuda, backends.cudnn) if gpu else (backends.mkldnn,) * 2
        return [matmul.matmul.fp32_precision, *[rnn.rnn.fp32_precision] * recurrent]
    if not gpu:
        return ["bf16"] * (torch.get_float32_matmul_precision() == "medium")
    return ["tf32"] * (backends.cuda.matmul.allow_tf32 or (recurrent and backends.cudnn.allow_tf32))
