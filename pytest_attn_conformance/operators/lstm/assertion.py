"""`assert_lstm_close`: the oracle and its bounds, on arrays that the user already has."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...core.call import Call
from ...core.pieces import Cutting
from ...errors import SetupError
from ..arguments import Arguments
from ..assertion import Assertion
from .contract import OPERATOR
from .declaration import CONTRACT
from .oracle import WEIGHTS
from .sizes import oracle_bytes, sample

# A weight's gradient is a sum over all examples.
_CUTTING = Cutting(
    oracle_bytes, lambda call, size, budget, axes: [sample(size, budget / 4) if "B" in axes else {}]
)


def assert_lstm_close(
    results: Any,
    x: Any,
    h0: Any,
    c0: Any,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any,
    *,
    cotangent: Any = None,
    gradients: Mapping[str, Any] | None = None,
    strict: Sequence[str] = (),
    loose: Sequence[str] = (),
    **options: Any,
) -> None:
    """As `assert_attention_close`, for an LSTM. `options` are that contract's keywords.

    `results` is `(y, h_n, c_n)` or `(y, (h_n, c_n))`. `cotangent` has the first form, with None for
    zeros, or is that of `y` alone.
    In the stacked form the weights, and their gradients, are lists.
    """
    __tracebackhide__ = True
    if isinstance(results, tuple | list) and results and isinstance(results[-1], tuple | list):
        results = (*results[:-1], *results[-1])
    arrays = x, h0, c0, kernel, recurrent_kernel, bias
    keywords = dict(zip(CONTRACT.positional, arrays, strict=True)) | options
    assertion = Assertion(OPERATOR, _call, _CUTTING, keywords, results, cotangent, gradients)
    assertion.check({"strict": strict, "loose": loose})


def _call(arguments: Arguments) -> Call:
    sizes, stacked = arguments.sizes, isinstance(arguments.given.get("kernel"), list | tuple)
    state = "LBH" if stacked else "BH"
    for name, letters in (("x", "BTI"), ("h0", state), ("c0", state)):
        arguments.array(name, letters)
    for name in ("reverse", "bidirectional"):
        arguments.flag(name)
    directions = 1 + arguments.options.get("bidirectional", False)
    if sizes.get("L", 1) % directions:
        raise SetupError("bidirectional needs the stacked form, with two states for each layer")
    # G counts the gates, and Y the outputs of a layer.
    sizes |= {"G": 4 * sizes["H"], "Y": directions * sizes["H"]}
    for name, letters in zip(WEIGHTS, ("IG", "HG", "G"), strict=True):
        given = arguments.given.get(name)
        if not stacked:
            arguments.array(name, letters)
        elif not (isinstance(given, list | tuple) and len(given) == sizes["L"]):
            raise SetupError(f"{name} has to be a list of L={sizes['L']} arrays, as h0 has states")
        for i, part in enumerate(given if isinstance(given, list | tuple) and stacked else ()):
            own = letters if i < directions else letters.replace("I", "Y")
            arguments.add(f"{name}_{i}", arguments.read(f"{name}_{i}", part), own)
    arguments.same_dtype(*arguments.arrays)
    arguments.array("seq_lengths", "B", "integers")
    arguments.within("seq_lengths", 0, sizes["T"], f"0 to T={sizes['T']}")
    arguments.array("mask", "BT", "booleans")
    return arguments.call({"y": "BTH" if directions == 1 else "BTY", "h_n": state, "c_n": state})
