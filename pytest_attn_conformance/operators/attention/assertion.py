"""`assert_attention_close`: the oracle and its bounds, on arrays that the user already has."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from ...core.call import Call
from ...errors import SetupError
from ..arguments import Arguments, is_count, is_number
from ..assertion import Assertion
from .calls import batched, with_head_numbers
from .contract import OPERATOR
from .declaration import ONLY_PACKED, AttentionDeclaration
from .inputs import AXES
from .options import Option
from .pieces import CUTTING
from .reading import Reading
from .visibility import visible

_FAR = 2**40  # Past any sequence, and far from an overflow.


def assert_attention_close(
    output: Any,
    query: Any,
    key: Any,
    value: Any,
    *,
    layout: str = "BTNH",
    residual: Any = None,
    cotangent: Any = None,
    gradients: Mapping[str, Any] | None = None,
    strict: Sequence[str] = (),
    loose: Sequence[str] = (),
    **options: Any,
) -> None:
    """Assert that `output` is the attention of these arrays, to within their dtype's rounding.

        assert_attention_close(my_kernel(q, k, v, causal=True), q, k, v, is_causal=True)

    Each element gets its own bound, which is derived from the inputs. So there is no tolerance to
    choose: a fixed one is too tight for some elements and lets faults pass in others.

    Args:
        output, query, key, value: Arrays of JAX, PyTorch or NumPy, on any device.
        layout: "BNTH" if heads come first. With "packed", give `query_starts` and
            `key_value_starts`.
        residual: The logsumexp of each query, if it is to be checked too.
        cotangent: What flowed back into `output`.
        gradients: What came of that, as in `{"query": dq, "key": dk}`.
        strict, loose: Readings of the contract, as in a declaration.
        **options: The contract's keywords, such as `is_causal`, `mask` and `scale`. For one of
            your own, give `options={"step": Option(...)}` and its value, `step=2`.

    Raises:
        AssertionError: A result is wrong. The message says where, and why if it can tell.
        ValueError: The arguments do not fit together.
    """
    __tracebackhide__ = True
    declared = {"layout": layout, "strict": strict, "loose": loose, **own_options(options)}
    declared["softcap_after_bias"] = options.pop("softcap_after_bias", False)
    keywords = {"query": query, "key": key, "value": value, **options}
    if residual is not None:
        output, keywords["return_residual"] = (output, residual), True
    others = [other for other in ("BTNH", "BNTH") if layout not in (other, "packed")]
    slips: list[dict[str, Any]] = [{"layout": other} for other in others]
    slips += [{"loose": [*loose, "residual-layout"]}] * (residual is not None)
    Assertion(OPERATOR, _call, CUTTING, keywords, output, cotangent, gradients).check(
        declared, slips
    )


def own_options(keywords: dict[str, Any]) -> dict[str, Any]:
    """Takes their declaration out of an assertion's keywords."""
    for name in (name for name, value in keywords.items() if isinstance(value, Option)):
        raise SetupError(
            f'declare an Option as options={{"{name}": Option(...)}}, and pass its value as {name}='
        )
    return {"options": keywords.pop("options", {})}


def read_shared(arguments: Arguments) -> None:
    """What dense and paged attention both take, once the heads are known."""
    N, K = arguments.sizes["N"], arguments.sizes["K"]
    if N % K:
        raise SetupError(f"query has N={N} heads, want a multiple of the K={K} key heads")
    arguments.array("sinks", "N")
    _require_logits(arguments, "sinks")
    arguments.option("scale", "a number", is_number)
    arguments.option("logit_softcap", "a number, 0 or more", lambda x: is_number(x) and x >= 0)
    arguments.flag("return_residual")
    arguments.array("alibi_slopes", "N")
    arguments.option(
        "attention_chunk", "a whole number, 1 or more", lambda x: is_count(x) and x > 0
    )
    for name in arguments.declared.added:
        if name in (*arguments.declared.contract.keywords, *arguments.declared.positional):
            raise SetupError(f"options is for keywords of your own, and the contract has {name}")
        arguments.option(name, "", lambda value: True)


def _require_logits(arguments: Arguments, name: str) -> None:
    if not (arguments.arrays.get(name, np.zeros(())).astype(np.float32) < np.inf).all():
        raise SetupError(f"{name} holds NaN or +inf, want finite numbers or -inf")


def _call(arguments: Arguments) -> Call:
    declared, sizes = arguments.declared, arguments.sizes
    assert isinstance(declared, AttentionDeclaration)
    query = arguments.read("query", arguments.given.get("query"))
    has_batch = query.ndim != 3 and not declared.packed
    axes = {
        name: letters if has_batch else letters.removeprefix("B") for name, letters in AXES.items()
    }
    arguments.add("query", query, axes["query"])
    for name in ("key", "value"):
        arguments.array(name, axes[name])
    arguments.same_dtype("key", "value")
    read_shared(arguments)
    sizes.setdefault("B", 1)
    _read_restrictions(arguments, axes, has_batch)
    arguments.broadcasting("bias", "BNTS"[not has_batch :])
    arguments.broadcasting("mask", "BNTS"[not has_batch :], "booleans")
    _require_logits(arguments, "bias")
    no_dropout = "0: only a suite, which calls the function, can read its dropout mask"
    arguments.option("dropout_rate", no_dropout, lambda rate: is_number(rate) and rate == 0)
    names = ("output", "residual")[: 1 + arguments.options.get("return_residual", False)]
    call = arguments.call(
        {name: axes[name] for name in names}, Reading.of(declared, declared.loose)
    )
    _require_finite(call)
    return with_head_numbers(call)


def _require_finite(call: Call) -> None:
    """Padding may hold anything."""
    arrays = batched(call)[0]
    for name in ("query", "key", "value"):
        if (odd := ~np.isfinite(arrays[name].astype(np.float32)).all((2, 3))).any():
            seen = visible(arrays, call.reading.aligned(call.options))
            if (odd & seen.any((1, 3 if name == "query" else 2))).any():
                raise SetupError(f"{name} is not finite in a row that is no padding")


def _read_restrictions(arguments: Arguments, axes: Mapping[str, str], has_batch: bool) -> None:
    for side, letter in (("query", "T"), ("key_value", "S")):
        lengths, most = f"{side}_seq_lengths", arguments.sizes[letter]
        if lengths in arguments.given and not has_batch:
            raise SetupError(f"{lengths} needs arrays with a batch axis")
        for name in (lengths, f"{side}_segment_ids", f"{side}_starts"):
            arguments.array(name, axes[name], "integers")
        arguments.within(lengths, 0, most, f"0 to {letter}={most}")
        if f"{side}_starts" in arguments.arrays:
            arguments.starts(f"{side}_starts", letter)
    if len(arguments.arrays.keys() & {"query_segment_ids", "key_value_segment_ids"}) == 1:
        raise SetupError("query_segment_ids and key_value_segment_ids go together")

    def is_window(value: Any) -> bool:
        pair = value if isinstance(value, tuple | list) else (value, value)
        return len(pair) == 2 and all(map(is_count, pair))

    wanted = "a whole number or a pair (left, right), 0 or more; an open side is a large number"
    arguments.option("local_window_size", wanted, is_window)
    arguments.option("query_offset", "a whole number", lambda x: isinstance(x, Integral))
    for name in arguments.options.keys() & {"local_window_size", "query_offset"}:
        value = np.clip(np.array(arguments.options[name], float), -_FAR, _FAR).astype(int).tolist()
        arguments.options[name] = tuple(value) if isinstance(value, list) else value
    for name in ONLY_PACKED:
        arguments.option(name, "a whole number", is_count)
    alignments = ("top-left", "bottom-right")
    arguments.option(
        "causal_alignment", " or ".join(map(repr, alignments)), lambda x: str(x) in alignments
    )
    arguments.flag("is_causal")
