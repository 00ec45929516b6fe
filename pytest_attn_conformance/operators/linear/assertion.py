"""`assert_linear_attention_close`: the oracle and its bounds, on arrays that the user has."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...core.call import Call
from ...core.pieces import Cutting
from ...errors import SetupError
from ..arguments import Arguments, is_number
from ..assertion import Assertion
from . import sizes
from .answers import Reading
from .contract import OPERATOR
from .inputs import AXES

# A key head's gradient is a sum over its value heads.
_CUTTING = Cutting(
    sizes.oracle_bytes,
    lambda call, size, budget, axes: [sizes.sample(size, budget / 4, "N" in axes)],
)
_LONGEST_KEY = 1.02  # Of a unit key, once it is rounded.


def assert_linear_attention_close(
    results: Any,
    query: Any,
    key: Any,
    value: Any,
    *,
    cotangent: Any = None,
    gradients: Mapping[str, Any] | None = None,
    strict: Sequence[str] = (),
    loose: Sequence[str] = (),
    **options: Any,
) -> None:
    """As `assert_attention_close`, for linear attention. `options` are that contract's keywords.

    `results` is `(output, final_state)`. So is `cotangent`, with None for zeros, or it is that of
    the output alone.
    """
    __tracebackhide__ = True
    keywords = {"query": query, "key": key, "value": value, **options}
    assertion = Assertion(OPERATOR, _call, _CUTTING, keywords, results, cotangent, gradients)
    assertion.check({"strict": strict, "loose": loose})


def _call(arguments: Arguments) -> Call:
    size, x = arguments.sizes, arguments.arrays
    for name in ("query", "key", "value"):
        arguments.array(name, AXES[name])
    arguments.same_dtype("key", "value")
    sizes.shape_values(size)
    arguments.array("beta", "BTM")
    arguments.array(
        "log_decay", "BTMK" if getattr(arguments.given.get("log_decay"), "ndim", 3) > 3 else "BTM"
    )
    arguments.within("log_decay", -np.inf, 0, "at most 0, since it is the decay's logarithm")
    arguments.within("beta", 0, 1, "0 to 1")
    arguments.array("starts", "E", "integers")
    if "starts" in x:
        arguments.starts("starts", "T")
        if size["B"] > 1 or x["starts"][-1] < size["T"]:
            raise SetupError(f"with starts, B has to be 1, and the last of them T={size['T']}")
        size["S"] = size["E"] - 1
    state = "SMKV" if "starts" in x else "BMKV"
    arguments.array("initial_state", state)
    arguments.option("scale", "a finite number", is_number)
    arguments.flag("normalize_qk")
    if "beta" in x and not arguments.options.get("normalize_qk"):
        _require_unit_keys(x["key"])
    return arguments.call({"output": "BTMV", "final_state": state}, Reading())


def _require_unit_keys(key: np.ndarray) -> None:
    if (longest := np.linalg.norm(key.astype(np.float32), axis=-1).max()) > _LONGEST_KEY:
        raise SetupError(
            f"a key has the length {longest:.3g}, and with beta the state may then grow without "
            "limit. Give keys of length 1, or normalize_qk=True"
        )
