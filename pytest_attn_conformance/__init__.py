"""Conformance checks for attention, paged attention, linear attention and LSTM kernels.

pytest imports this package on every start, so the public names load on first use.
PYTEST_DONT_REWRITE
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .core.known.entry import KnownFailure as KnownFailure
    from .errors import Unsupported as Unsupported
    from .frameworks.calls import FusedCall as FusedCall
    from .frameworks.jax.target_block import target as target
    from .library.absl_suite import conformance_test_case as conformance_test_case
    from .library.check import check as check
    from .library.kernel_check import assert_fused as assert_fused
    from .library.kernel_check import fused_calls as fused_calls
    from .library.kernel_check import uses_cudnn_backend as uses_cudnn_backend
    from .operators.attention.assertion import assert_attention_close as assert_attention_close
    from .operators.attention.contract import attention_impl as attention_impl
    from .operators.attention.options import Option as Option
    from .operators.linear.assertion import (
        assert_linear_attention_close as assert_linear_attention_close,
    )
    from .operators.linear.contract import linear_attention_impl as linear_attention_impl
    from .operators.lstm.assertion import assert_lstm_close as assert_lstm_close
    from .operators.lstm.contract import lstm_impl as lstm_impl
    from .operators.paged.assertion import (
        assert_paged_attention_close as assert_paged_attention_close,
    )
    from .operators.paged.contract import paged_attention_impl as paged_attention_impl
    from .testcount.grouping.decorator import grouped as grouped

_HOMES = {
    "FusedCall": "frameworks.calls",
    "KnownFailure": "core.known.entry",
    "Option": "operators.attention.options",
    "Unsupported": "errors",
    "assert_attention_close": "operators.attention.assertion",
    "assert_fused": "library.kernel_check",
    "assert_linear_attention_close": "operators.linear.assertion",
    "assert_lstm_close": "operators.lstm.assertion",
    "assert_paged_attention_close": "operators.paged.assertion",
    "attention_impl": "operators.attention.contract",
    "check": "library.check",
    "conformance_test_case": "library.absl_suite",
    "fused_calls": "library.kernel_check",
    "grouped": "testcount.grouping.decorator",
    "linear_attention_impl": "operators.linear.contract",
    "lstm_impl": "operators.lstm.contract",
    "paged_attention_impl": "operators.paged.contract",
    "target": "frameworks.jax.target_block",
    "uses_cudnn_backend": "library.kernel_check",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
