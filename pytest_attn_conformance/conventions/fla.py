"""The signature of flash-linear-attention's `chunk_gated_delta_rule` and its siblings."""

import re
from typing import Any

from ._form import Callee, Form, Send

_NAMES = {
    "log_decay": "g gk",
    "beta": "beta",
    "scale": "scale",
    "initial_state": "initial_state",
    "final_state": "output_final_state",
    "normalize_qk": "use_qk_l2norm_in_kernel",
    "starts": "cu_seqlens",
}
_NEVER_UNNAMED = {"channels": "gk", "divided": "normalize"}
_OFF = {"final_state": False, "normalize_qk": False, "divided": False}


def _fla(send: Send, query: Any, key: Any, value: Any, **options: Any) -> Any:
    decay = options.get("log_decay")
    if decay is not None and decay.ndim == key.ndim and send.names["channels"]:
        options["channels"] = options.pop("log_decay")
    both = send(query, key, value, **options, final_state=True)
    is_training = getattr(query, "requires_grad", False) and "initial_state" not in options
    if not (is_training and send.names["final_state"] and isinstance(both, tuple)):
        return both
    # Training asks for no state, and kernels have other code for that.
    alone = send(query, key, value, **options, final_state=False)
    return alone[0] if isinstance(alone, tuple) else alone, *both[1:]


def form(callee: Callee) -> Form:
    # Both kinds of decay are called g, and only the function's name tells them apart.
    by_channel = re.search("kda|kimi|(?<!simple_)(?<![a-z])gla", callee.name.lower())
    decays = [("channel" if by_channel else "head")] * bool(callee.find("g"))
    decays = list(dict.fromkeys(decays + ["channel"] * bool(callee.find("gk"))))
    # In this family, a beta of None is 1. Its delta rules take head groups, but for Kimi's.
    limits = ["!beta"] if callee.find("beta") else []
    is_kimis = by_channel and callee.package == "transformers"
    limits += ["gqa|mqa"] * bool(is_kimis or not callee.find("beta"))
    limits += ["!decay"] * callee.requires(callee.find("g gk"))
    roles = _NAMES | _NEVER_UNNAMED
    is_opaque = callee.is_open and not callee.find(" ".join(roles.values()))
    return Form(
        "linear",
        "[B,T,N,K]",
        _fla,
        roles,
        _OFF,
        declared={
            "decays": decays or ["head"],
            "unsupported": ["!beta", "!decay"] if is_opaque else limits,
        },
        certain=bool(callee.find("output_final_state use_qk_l2norm_in_kernel")),
        unnamed=tuple(names.split()[0] for names in _NAMES.values()) * is_opaque,
    )
