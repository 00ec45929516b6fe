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

import torch
import triton


def stand_in(name, **members):
    sys.modules[name] = module = ModuleType(name)
    vars(module).update(members)


def without_their_init(name):
    """The package and those above it."""
    top, *below = name.split(".")
    root = Path(find_spec(top).origin).parent
    for depth in range(len(below) + 1):
        stand_in(".".join([top, *below[:depth]]), __path__=[str(root.joinpath(*below[:depth]))])


def no(*_):
    return False


if find_spec("vllm"):
    without_their_init("vllm.v1.attention.ops")
    platform = SimpleNamespace(fp8_dtype=lambda: torch.float8_e4m3fn, is_cuda=no, is_rocm=no)
    platform.is_xpu = platform.is_device_capability_family = no
    modes = "NONE FP8_PER_TENSOR INT8_PER_TOKEN_HEAD FP8_PER_TOKEN_HEAD INT4_PER_TOKEN_HEAD"
    stand_in("vllm.envs", VLLM_BATCH_INVARIANT=False)
    stand_in("vllm.logger", init_logger=logging.getLogger)
    stand_in("vllm.platforms", current_platform=platform)
    stand_in("vllm.triton_utils", triton=triton, tl=triton.language)
    stand_in("vllm.v1.kv_cache_interface", KVQuantMode=IntEnum("KVQuantMode", modes, start=0))

if find_spec("sglang"):
    without_their_init("sglang.kernels.ops.attention")
    stand_in("sglang.srt", __path__=[str(Path(sys.modules["sglang"].__path__[0], "srt"))])
    others = dict.fromkeys(("is_hip", "is_gfx95_supported", "is_gfx1250_supported"), no)
    stand_in("sglang.srt.utils", get_device_core_count=lambda *_: 132, **others)
