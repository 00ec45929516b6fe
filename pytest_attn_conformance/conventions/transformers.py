"""A function of the `AttentionInterface` of Hugging Face's transformers."""

from types import SimpleNamespace
from typing import Any

from ._form import Callee, Form, Send
from ._rows import library_of_array, wanted_results

_NAMES = {
    "mask": "attention_mask",
    "dropout_rate": "dropout",
    "scale": "scaling",
    "is_causal": "is_causal",
    "local_window_size": "sliding_window",
    "logit_softcap": "softcap",
    "sinks": "s_aux sinks",
    "bias": "position_bias",
}
_NOT_CALLED = [
    "unbatched",
    "mask-2d|mask-3d|mask-keys|mask-rows|mask-shared",
    "bias-1d|bias-2d|bias-3d|bias-keys|bias-float32",
    "window+!causal",
    # A model folds these into the mask, since its backends do not agree on them.
    "causal+mask",
    "causal+!square+!wide-decode",
]


def _as_a_model(send: Send, query: Any, key: Any, value: Any, **options: Any) -> Any:
    (_, N, _, H), K, is_causal = query.shape, key.shape[1], options.get("is_causal")
    module = SimpleNamespace(
        num_key_value_groups=N // K,
        head_dim=H,
        scaling=options.get("scale", H**-0.5),
        # The keyword overrides the module, as when a decoder is run as an encoder.
        is_causal=is_causal is not None if send.traits["overrides"] else bool(is_causal),
        training="dropout_rate" in options,
        **({"sinks": options["sinks"]} if "sinks" in options else {}),
    )
    if is_causal and send.traits["asks_module"]:  # A decoder passes no keyword.
        del options["is_causal"]
    if "mask" in options and not send.traits["boolean"]:
        lowest = library_of_array(query).finfo(query.dtype).min
        options["mask"] = query.new_zeros(()).where(options["mask"], lowest)
    if "local_window_size" in options:
        window = options["local_window_size"]
        options["local_window_size"] = 1 + (window if isinstance(window, int) else window[0])
    return wanted_results(send(module, query, key, value, **options), {})


def form(callee: Callee) -> Form | None:
    leading = list(callee.defaults)[:5]
    if leading and leading[4:] != ["attention_mask"]:
        return None
    # A function may read these two from the module, and leave their keywords to `**kwargs`.
    read = {"is_causal": "is_causal", "sinks": "s_aux"}
    unnamed = [
        name
        for role, name in read.items()
        if role in callee.attributes and not callee.find(_NAMES[role])
    ]
    return Form(
        "attention",
        "[B,N,T,H]",
        _as_a_model,
        _NAMES,
        {"dropout_rate": 0.0, "is_causal": False},
        declared={
            "layout": "BNTH->BTNH",
            "value_dim": True,
            "causal_alignment": "bottom-right",
            "unsupported": _NOT_CALLED,
        },
        traits={
            "boolean": "sdpa" in callee.name,
            "overrides": bool(callee.find("is_causal")),
            "asks_module": callee.defaults.get("is_causal") is None,
        },
        certain=bool(leading),
        frameworks=("torch",),
        leading=4,
        unnamed=tuple(unnamed if leading else ["attention_mask", "dropout", "scaling"]),
    )
