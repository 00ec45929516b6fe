"""The signature of `torch.nn.functional.scaled_dot_product_attention`."""

from typing import Any

from ._form import Callee, Form, Send

_NAMES = {
    "mask": "attn_mask",
    "bias": "attn_mask",
    "dropout_rate": "dropout_p",
    "is_causal": "is_causal",
    "scale": "scale",
    "grouped": "enable_gqa",
}
_OFF = {"dropout_rate": 0.0, "is_causal": False, "grouped": False}


def _sdpa(send: Send, query: Any, key: Any, value: Any, **options: Any) -> Any:
    if query.shape[send.traits["heads"]] != key.shape[send.traits["heads"]]:
        options["grouped"] = True
    return send(query, key, value, **options)


def form(callee: Callee) -> Form:
    is_pytorchs = (callee.package, callee.name) == ("torch", "scaled_dot_product_attention")
    is_opaque = callee.is_open and not callee.find(" ".join(_NAMES.values()))
    takes_groups = is_opaque or callee.find("enable_gqa")
    heads_first = callee.declared.get("layout", "BNTH").startswith("BNTH")
    return Form(
        "attention",
        "[B,N,T,H]" if heads_first else "[B,T,N,H]",
        _sdpa,
        _NAMES,
        _OFF,
        declared={
            "layout": "BNTH",
            "value_dim": True,
            "unsupported": ["bias+mask", "causal+bias|mask", *["gqa|mqa"] * (not takes_groups)],
        },
        traits={"heads": -3 if heads_first else -2},
        certain=bool(
            is_pytorchs
            or callee.find("attn_mask enable_gqa")
            or (callee.find("dropout_p") and callee.find("is_causal scale"))
        ),
        unnamed=tuple(_NAMES.values()) * is_opaque,
    )
