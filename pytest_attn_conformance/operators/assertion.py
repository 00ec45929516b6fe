"""What `assert_attention_close` and its siblings share."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core import pieces
from ..core.call import Arrays, Call, unnumbered
from ..core.calling import by_name
from ..core.closeness import Answered
from ..core.declaration import DTYPES
from ..core.operator import Operator
from ..core.precision import Precision
from ..core.result_types import WrongResult
from ..errors import SetupError, unknown
from .arguments import Arguments, Misfit, coarser, spelt


@dataclass(frozen=True)
class Assertion:
    operator: Operator
    to_call: Callable[[Arguments], Call]
    """Reads the operator's arrays and options."""
    cutting: pieces.Cutting
    keywords: Mapping[str, Any]
    """The call's arguments, by the contract's names."""
    returned: Any
    """The results, as the function returns them."""
    cotangent: Any = None
    gradients: Mapping[str, Any] | None = None

    def check(self, declared: dict[str, Any], slips: Sequence[dict[str, Any]] = ()) -> None:
        """`slips` are other declarations, of which a failure names one that would pass."""
        __tracebackhide__ = True
        try:
            answered = self._answered(declared)
            judgement = pieces.judge(answered, self.cutting)
        except WrongResult as error:
            raise AssertionError(
                "\n".join([error.args[1], *self._passing(declared, slips)])
            ) from None
        except SetupError as error:
            raise SetupError("; ".join([str(error), *self._passing(declared, slips)])) from None
        shares = ", ".join(f"{share:.1%} of {name}" for name, share in judgement.sampled.items())
        notes = [f"the call is large, so it is checked on a sample: {shares}"] * bool(shares)
        if not judgement.faults:
            _require_telling(answered, judgement.told)
            for note in notes:
                warnings.warn(note, stacklevel=3)
            return
        found, loose = judgement.explain(), answered.declaration.loose
        others = ({"loose": [*loose, n]} for n in self.operator.contract.loose if n not in loose)
        passing = () if found.misreading else self._passing(declared, [*slips, *others])
        said = [*judgement.faults, found.misreading, *found.statements, *notes, *passing]
        raise AssertionError("\n".join(filter(None, said)))

    def _passing(self, declared: dict[str, Any], slips: Sequence[dict[str, Any]]) -> Iterator[str]:
        for change in slips:
            with suppress(SetupError, WrongResult):
                if not pieces.judge(self._answered(declared | change), self.cutting).faults:
                    keywords = ", ".join(f"{name}={value!r}" for name, value in change.items())
                    yield f"it would pass with {keywords}"
                    return

    def _answered(self, declared: dict[str, Any]) -> Answered:
        declaration = self.operator.declaring(declared)
        arguments = Arguments(declaration, self.keywords)
        call = self.to_call(arguments)
        if (self.cotangent is None) != (not self.gradients):
            raise SetupError("cotangent and gradients go together: give both, or neither")
        results = {
            name: _result(arguments, call, name, name, value)
            for name, value in by_name(self.returned, list(call.results)).items()
        }
        gradients = {
            name: _result(arguments, call, name, f"d{name}", value)
            for name, value in self._gradients(call)
        }
        call = replace(call, cotangents=self._cotangents(arguments, call, results))
        dtype = arguments.dtype if arguments.dtype in DTYPES else "float32"
        precision = Precision.declared(dtype, arguments.matmul_roundoff, declaration.loose)
        return Answered(
            self.operator, declaration, call, arguments.sizes, precision, results, gradients
        )

    def _gradients(self, call: Call) -> Iterator[tuple[str, Any]]:
        if not isinstance(self.gradients, Mapping | None):
            example = self.operator.contract.positional[0]
            raise SetupError(f'gradients takes a dict such as {{"{example}": d{example}}}')
        having = [
            n for n in self.operator.contract.differentiable if self.keywords.get(n) is not None
        ]
        for name, value in (self.gradients or {}).items():
            if name not in having:
                raise SetupError(f"in gradients: {unknown('array', name, having)}")
            parts = [part for part in call.arrays if part != name and unnumbered(part) == name]
            if parts and not (isinstance(value, list | tuple) and len(value) == len(parts)):
                raise SetupError(f"the gradient of {name} has to be a list of {len(parts)} arrays")
            yield from zip(parts, value, strict=True) if parts else [(name, value)]

    def _cotangents(self, arguments: Arguments, call: Call, results: Arrays) -> Arrays:
        """One for each result, or one alone for the first. None stands for zeros."""
        if self.cotangent is None:
            return {}
        names = [name for name in results if name != "residual"]
        try:
            given = by_name(self.cotangent, names)
        except WrongResult:
            raise SetupError(f"cotangent takes one array, or ({', '.join(names)})") from None
        found = {name: np.zeros(results[name].shape) for name in names}
        for name, value in given.items():
            label = "cotangent" if len(names) == 1 else f"the cotangent of {name}"
            if value is not None:
                found[name] = arguments.fit(
                    label, arguments.read(label, value), call.axes[name], name
                )
                if not np.isfinite(found[name].astype(np.float32)).all():
                    raise SetupError(f"{label} is not finite")
        return found


def _require_telling(answered: Answered, told: set[str]) -> None:
    """A pass has to mean something for each array that was given."""
    for name in (*answered.results, *(f"d{name}" for name in answered.gradients)):
        before = answered.call.arrays.get(name)
        if before is not None and before.tobytes() == answered.results[name].tobytes():
            raise SetupError(f"{name} is the same after the call; pass a copy from before it")
        if name not in told:
            raise SetupError(
                f"nothing can be checked of {name}, since zeros would pass too: the contract "
                "leaves it open for these arguments, or their rounding errors outgrow it"
            )


def _result(arguments: Arguments, call: Call, name: str, label: str, value: Any) -> Any:
    """It may be finer than the inputs, as after `.float()`, unless it is one of them."""
    written = call.arrays.get(label)
    try:
        array = arguments.read(label, value, "floats" if written is None else "numbers")
        fitted = arguments.fit(label, array, call.axes[name], name)
    except Misfit as error:
        raise WrongResult("shape", str(error)) from None
    want = arguments.dtype if written is None else written.dtype.name
    if coarser(array.dtype, want) if written is None else array.dtype != written.dtype:
        raise WrongResult("dtype", f"{label} is {spelt(array)}, want {want}")
    return fitted
