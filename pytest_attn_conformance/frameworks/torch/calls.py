"""A workload's calls of a PyTorch function. It is pasted into scripts, so it stands alone."""

import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.autograd.forward_ad
import torch.utils.checkpoint

from ...core.calling import Calling, Transformation
from ...core.result_types import WrongResult, require_usable
from ..eager.seen import Seen
from .far import with_far_pages
from .tensors import Given, to_array, to_tensor

Arrays = Mapping[str, np.ndarray]
Tensors = dict[str, Any]
_MODES = {
    "inference-mode": torch.inference_mode,
    "no-grad": torch.no_grad,
    "grad-enabled": torch.enable_grad,
}
_SAME_MASK = "{} PyTorch's generator, so later calls repeat their dropout masks"


def compiled(function: Callable[..., Any], transform: str) -> Callable[..., Any]:
    if not transform.startswith("compile"):
        return function
    return torch.compile(function, dynamic=transform == "compile-dynamic")


@dataclass(frozen=True)
class Manner:
    """A case's values on the axes that only PyTorch has, and what else its calls must know."""

    strides: str
    cotangent: str
    grad_mode: str
    allocation: str
    dtype: str
    draws: bool
    """Whether a call has to draw random numbers."""
    other_options: Mapping[str, float]
    far: tuple[str, ...]
    """The arrays whose offsets pass 2^31."""


@dataclass(frozen=True)
class Calls:
    call: Callable[..., Tensors]
    transform: Transformation
    calling: Calling
    manner: Manner
    arrays: Arrays
    cotangents: Arrays
    decoy: Arrays
    device: str
    seen: Seen

    def observe(self) -> None:
        wanted, transform, seen = self.transform.differentiable, self.transform.name, self.seen
        with self._isolated():
            with seen.going_on(), _MODES[self.manner.grad_mode]():
                parameters = wanted if self.manner.grad_mode == "no-grad" else ()
                seen.plain = self._read(self._forward(parameters)[1])
            apart = transform == "some-gradients" or not wanted
            for some in [[name] for name in wanted] if apart else [wanted]:
                with seen.going_on():
                    gradients = (self._mapped if transform == "vmap-grad" else self._trained)(some)
                    for name, x in self.calling.swap(gradients).items():
                        seen.gradients[f"d{name}"] = to_array(self._narrowed(x, name))
                    if transform == "jvp":
                        seen.gradients["jvp"] = to_array(self._along(gradients))

    def _note_differentiated(self, results: Tensors) -> None:
        """Only one is judged: the furthest from the plain call's, which is wrong if any is."""
        seen, new = self.seen, self._read(results)
        old = seen.differentiated
        if not old or _distance(new, seen.plain) > _distance(old, seen.plain):
            seen.differentiated = new

    def _note_changes(self, who: str, changes: list[tuple[str, str]]) -> None:
        self.seen.faults += [(kind, f"{who} {change}") for kind, change in changes]

    @contextmanager
    def _isolated(self) -> Iterator[None]:
        """In deterministic mode `torch.empty` is full of NaN, so what stays unwritten shows."""
        before = torch.get_deterministic_debug_mode()
        # A buffer that is made with the strides of a far tensor must not be touched either.
        filled = self.manner.allocation != "unfilled-memory" and not self.manner.far
        torch.set_deterministic_debug_mode(int(filled))
        gpus = [torch.cuda.current_device()] if self.device == "cuda" else []
        try:
            with torch.random.fork_rng(gpus), torch.enable_grad(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?i).*(deterministic|the batching rule for)")
                warnings.filterwarnings("ignore", category=DeprecationWarning, module="torch")
                yield
        finally:
            torch.set_deterministic_debug_mode(before)

    def _tensors(self, arrays: Arrays) -> Tensors:
        tensors = {n: to_tensor(x) for n, x in arrays.items() if n not in self.transform.seeds}
        if self.transform.name == "autocast-float32":
            tensors |= {name: x.float() for name, x in tensors.items() if x.is_floating_point()}
        return self.calling.swap({name: x.to(self.device) for name, x in tensors.items()})

    def _generators(self) -> list[bytes]:
        states = [
            torch.get_rng_state(),
            *([torch.cuda.get_rng_state()] if self.device == "cuda" else []),
        ]
        return [state.numpy().tobytes() for state in states]

    def _given(self, arrays: Arrays, wanted: Collection[str]) -> Given:
        layout = self.manner.strides.removeprefix("strides-")
        layout = "offset" if self.manner.allocation == "offset-memory" else layout
        given = Given(self._tensors(arrays), layout, self.calling.swapped, self.manner.far)
        for name in wanted:
            given.tensors[name].requires_grad_()
        return given

    def _forward(self, wanted: Collection[str]) -> tuple[Given, Tensors]:
        def guarded_call(given: Given, arrays: Arrays, **options: float) -> Tensors:
            """So that `out` gets bands too, unless a transform has to see how it is made."""
            plain = not self.transform.name.startswith(("compile", "vmap"))
            with given.bands.taking() if plain else nullcontext():
                return self._called(given.tensors, arrays, **options)

        def other_call() -> Given:
            other = self._given(self.decoy, wanted)
            results = guarded_call(other, self.decoy, **self.manner.other_options)
            if wanted and torch.is_grad_enabled():
                self._backward(other, results, wanted)
            return other

        if self.transform.name in ("refilled", "cuda-graph"):
            given = other_call()
            given.refill(self._tensors(self.arrays))
        else:
            given = self._given(self.arrays, wanted)
        results = guarded_call(given, self.arrays)
        if self.transform.name == "interleaved":
            with self.seen.going_on():
                other_call()
        self._note_changes("the call", given.changes(writable=self.transform.results))
        return given, results

    def _called(self, tensors: Tensors, arrays: Arrays, **options: Any) -> Tensors:
        for name in self.transform.seeds:
            # `torch.manual_seed` takes a millisecond for each kind of device that is not there.
            torch.default_generator.manual_seed(int(arrays[name]))
            if self.device == "cuda":
                torch.cuda.manual_seed(int(arrays[name]))
        before = self._generators()
        results = self._transformed(partial(self._checked, **options), tensors)
        if self.manner.draws and self._generators() == before:
            self.seen.faults.append(("values", _SAME_MASK.format("the call does not advance")))
        return results

    def _transformed(self, call: Callable[[Tensors], Tensors], tensors: Tensors) -> Tensors:
        transform = self.transform.name
        for _ in self.transform.mapped_shape:
            call = torch.func.vmap(call, in_dims=(self.transform.in_axes,))
        if transform.startswith("autocast"):
            with torch.autocast(self.device, getattr(torch, self.manner.dtype)):
                return call(tensors)
        if not transform.startswith("checkpoint") or not self._trains(tensors):
            return call(tensors)

        def flat(*values: Any) -> tuple[Any, ...]:
            results = call(dict(zip(tensors, values, strict=True)))
            return tuple(map(results.get, self.transform.results))

        reentrant = transform == "checkpoint-reentrant"
        values = torch.utils.checkpoint.checkpoint(flat, *tensors.values(), use_reentrant=reentrant)
        return {n: x for n, x in zip(self.transform.results, values, strict=True) if x is not None}

    def _trains(self, tensors: Tensors) -> bool:
        return torch.is_grad_enabled() and any(x.requires_grad for x in tensors.values())

    def _checked(self, tensors: Tensors, **options: Any) -> Tensors:
        call = with_far_pages(self.call) if self.manner.allocation == "far-pages" else self.call
        results = call(tensors, **options)
        for name, (shape, dtypes) in self.transform.results.items():
            x = results[name]
            if hasattr(x, "shape") and not isinstance(x, torch.Tensor):
                raise WrongResult("shape", f"{name} is a {type(x).__name__}, want a torch tensor")
            flows, swapped = name in self.transform.flowing, self.calling.swapped_in(name)
            require_usable(name, x, tuple(shape), dtypes, flows, swapped)
        return {name: x for name, x in results.items() if x is not None}

    def _trained(self, wanted: Collection[str]) -> Tensors:
        given, results = self._forward(wanted)
        try:
            if self.transform.name == "second-backward":
                self._backward(given, results, wanted, again=True)
            return self._backward(given, results, wanted)
        finally:
            self._note_differentiated(results)

    def _backward(
        self, given: Given, results: Tensors, wanted: Collection[str], again: bool = False
    ) -> Tensors:
        layout = self.manner.cotangent.removeprefix("cotangent-")
        layout = {"expanded": "expanded-last"}.get(layout, layout)
        tensors = {n: x.to(results[n].dtype) for n, x in self._tensors(self.cotangents).items()}
        cotangents = Given(tensors, layout, self.calling.swapped, of="the cotangent of ")
        # A result may not depend on one array alone. If it depends on none, torch is to say so.
        names = [name for name in tensors if results[name].requires_grad]
        if names := names or list(tensors) * (self.transform.name != "some-gradients"):
            groups = results, self.calling.swap(cotangents.tensors)
            outputs, flowing = ([group[name] for name in names] for group in groups)
            earlier = self._generators()
            torch.rand(1, device=self.device)  # As a later layer would.
            torch.autograd.backward(outputs, flowing, retain_graph=again)
            if self.manner.draws and self._generators() == earlier:
                self.seen.faults.append(("values", _SAME_MASK.format("the backward pass rewinds")))
        self._note_changes("the backward pass", [*cotangents.changes(), *given.changes()])
        gradients = {}
        for name in wanted:
            x = given.tensors[name]
            gradients[name], x.grad = torch.zeros_like(x) if x.grad is None else x.grad, None
        return gradients

    def _mapped(self, wanted: Collection[str]) -> Tensors:
        def one(tensors: Tensors, cotangents: Tensors) -> tuple[Tensors, Tensors]:
            def split(floats: Tensors) -> tuple[Tensors, Tensors]:
                results = self._checked({**tensors, **floats})
                return {name: results[name] for name in cotangents}, results

            floats = {name: tensors[name] for name in wanted}
            _, backward, results = torch.func.vjp(split, floats, has_aux=True)
            return results, backward(cotangents)[0]

        given, cotangents = (
            self._given(self.arrays, ()),
            self.calling.swap(self._tensors(self.cotangents)),
        )
        mapped = torch.func.vmap(one, in_dims=(self.transform.in_axes, 0))
        results, gradients = mapped(given.tensors, cotangents)
        self._note_changes("the differentiated call", given.changes())
        self._note_differentiated(results)
        return gradients

    def _along(self, gradients: Tensors) -> torch.Tensor:
        """Along the gradient, the tangent's product with the cotangent is the squared norm."""
        forward_ad, tensors = torch.autograd.forward_ad, self._given(self.arrays, ()).tensors
        with forward_ad.dual_level():
            duals = {name: forward_ad.make_dual(tensors[name], x) for name, x in gradients.items()}
            results = self._called(tensors | duals, self.arrays)
            products = [
                (tangent.float() * x.float()).sum()
                for name, x in self.calling.swap(self._tensors(self.cotangents)).items()
                if (tangent := forward_ad.unpack_dual(results[name]).tangent) is not None
            ]
        return sum(products, torch.zeros((), device=self.device))

    def _narrowed(self, x: torch.Tensor, name: str) -> torch.Tensor:
        """Under autocast, float32 stands for the case's dtype."""
        results = self.transform.results
        dtypes = results[name][1] if name in results else [self.arrays[name].dtype.name]
        if self.transform.name.startswith("autocast") and "float32" not in dtypes:
            return x.to(getattr(torch, self.manner.dtype)) if x.dtype == torch.float32 else x
        return x

    def _read(self, results: Tensors) -> dict[str, np.ndarray]:
        return {name: to_array(self._narrowed(x, name)) for name, x in results.items()}


def _distance(results: Arrays, plain: Arrays) -> float:
    pairs = [(x, plain[n]) for n, x in results.items() if n in plain and plain[n].shape == x.shape]
    with np.errstate(all="ignore"):
        gaps = [np.nan_to_num(abs(x.astype("f8") - y.astype("f8")), nan=np.inf) for x, y in pairs]
    return max((float(gap.max(initial=0)) for gap in gaps), default=0.0)
