"""Lets vLLM's and SGLang's Triton kernels be imported without the engines around them.

Both are installed without their dependencies, which need a GPU. The kernels' own files are the
released ones. Where an engine imports, its kernels need none of this.
"""

import logging
import sys
from enum import IntEnum
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace


def stand_in(name, **members):
    sys.modules[name] = module = ModuleType(name)
    vars(module).update(members)


def without_their_init(top, *packages):
    """These packages of an engine, and those above them."""
    root = Path(find_spec(top).origin).parent
    for below in (package.split(".") for package in packages):
        for depth in range(len(below) + 1):
            stand_in(".".join([top, *below[:depth]]), __path__=[str(root.joinpath(*below[:depth]))])


def no(*_):
    return False


if find_spec("vllm"):
    import torch
    import triton

    without_their_init("vllm", "v1.attention.ops", "model_executor.warmup")
    platform = SimpleNamespace(fp8_dtype=lambda: torch.float8_e4m3fn, is_cuda=no, is_rocm=no)
    platform.is_xpu = platform.is_device_capability_family = no
    modes = "NONE FP8_PER_TENSOR INT8_PER_TOKEN_HEAD FP8_PER_TOKEN_HEAD INT4_PER_TOKEN_HEAD"
    stand_in("vllm.envs", VLLM_BATCH_INVARIANT=False)
    stand_in("vllm.logger", init_logger=logging.getLogger)
    stand_in("vllm.platforms", current_platform=platform)
    descriptors = dict.fromkeys(("tensor_descriptor_compatible", "use_tensor_descriptor"), no)
    stand_in("vllm.triton_utils", HAS_TRITON=True, triton=triton, tl=triton.language, **descriptors)
    stand_in("vllm.v1.kv_cache_interface", KVQuantMode=IntEnum("KVQuantMode", modes, start=0))

if find_spec("sglang"):
    packages = "kernels.ops.attention", "kernels.ops.quantization", "srt.layers.attention.qsa"
    without_their_init("sglang", *packages)
    # Otherwise the sparse prefill kernel would ask for the GPU's name, to choose its tiles.
    stand_in("sglang.srt.batch_invariant_ops", is_batch_invariant_mode_enabled=lambda: True)
    others = dict.fromkeys(("is_hip", "is_gfx95_supported", "is_gfx1250_supported"), no)
    stand_in("sglang.srt.utils", get_device_core_count=lambda *_: 132, **others)
