"""Conformance suites for attention, paged attention and LSTM kernels.

pytest imports this package on every start, so the public names load on first use.
PYTEST_DONT_REWRITE
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .registry import REGISTRATIONS as _REGISTRATIONS

if TYPE_CHECKING:
    from .core.known.entry import KnownFailure as KnownFailure
    from .errors import Unsupported as Unsupported
    from .frameworks.calls import FusedCall as FusedCall
    from .frameworks.jax.target_block import target as target
    from .library.absl_suite import conformance_test_case as conformance_test_case
    from .library.kernel_check import assert_fused as assert_fused
    from .library.kernel_check import fused_calls as fused_calls
    from .library.kernel_check import uses_cudnn_backend as uses_cudnn_backend
    from .operators.attention.contract import attention_impl as attention_impl
    from .operators.lstm.contract import lstm_impl as lstm_impl
    from .operators.paged.contract import paged_attention_impl as paged_attention_impl
    from .testcount.grouping.decorator import grouped as grouped

_HOMES = {
    "FusedCall": "frameworks.calls",
    "KnownFailure": "core.known.entry",
    "Unsupported": "errors",
    "assert_fused": "library.kernel_check",
    "conformance_test_case": "library.absl_suite",
    "fused_calls": "library.kernel_check",
    "grouped": "testcount.grouping.decorator",
    "target": "frameworks.jax.target_block",
    "uses_cudnn_backend": "library.kernel_check",
    **{operator.decorator: f"operators.{operator.name}.contract" for operator in _REGISTRATIONS},
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
