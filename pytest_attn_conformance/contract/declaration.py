"""What an implementation says about itself, in the terms that every operator shares."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self, TypeVar, cast

from ..errors import SetupError, unknown
from ..frames import describe
from ..known.entry import KnownFailure
from ..planning.axes import Case
from ..targets import BACKENDS, TARGETS

DTYPES = ("float32", "bfloat16", "float16")
PLATFORMS = ("cpu", "gpu", "tpu")
_ATTRIBUTE = "__attn_conformance__"
# Of custom_vjp, jit and their kin. A declared function keeps them.
_JAX_METHODS = (
    *("defvjp", "defjvp", "defjvps", "def_vmap", "def_partition"),
    *("trace", "lower", "eval_shape", "clear_cache"),
)

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """The keywords of `attention_impl` and `lstm_impl`; docs/your-function.md has the table."""

    backend: str | None = None
    target: str | None = None
    fused_when: str | Callable[[Case], bool] | None = None
    dtypes: Sequence[Any] = DTYPES
    unsupported: Sequence[str] = ()
    keywords: Mapping[str, str] = field(default_factory=dict)
    strict: Sequence[str] = ()
    loose: Sequence[str] = ()
    shapes: Sequence[Mapping[str, Any]] = ()
    known_failures: Sequence[KnownFailure] = ()
    on: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    OPERATOR: ClassVar[str]
    KEYWORDS: ClassVar[Mapping[str, str]]
    """Each keyword of the contract, and the pattern of the case values that pass it."""
    IMPLICIT: ClassVar[tuple[str, ...]]
    """The keywords that `**kwargs` claims."""
    STRICT: ClassVar[tuple[str, ...]] = ("jvp",)
    LOOSE: ClassVar[tuple[str, ...]] = ("tf32",)

    def __post_init__(self) -> None:
        for name, kind, example in (
            ("dtypes", object, '["bfloat16"]'),
            ("unsupported", str, '["gqa"]'),
            ("strict", str, '["jvp"]'),
            ("loose", str, '["tf32"]'),
            ("shapes", Mapping, "[dict(B=2, T=64, ...)]"),
            ("known_failures", KnownFailure, "[KnownFailure(...)]"),
        ):
            self._require_list(name, kind, example)
        object.__setattr__(self, "dtypes", tuple(map(_dtype_name, self.dtypes)))
        for name in ("keywords", "on"):
            if not isinstance(getattr(self, name), Mapping):
                raise SetupError(f"{name} takes a dict, not {getattr(self, name)!r}")
        for name in (f.name for f in fields(self) if f.type is bool):
            if not isinstance(getattr(self, name), bool):
                raise SetupError(f"{name} takes True or False, not {getattr(self, name)!r}")
        if not (isinstance(self.fused_when, str | None) or callable(self.fused_when)):
            raise SetupError(f"fused_when takes a pattern or a function, not {self.fused_when!r}")
        require_among("dtype", self.dtypes, DTYPES)
        require_among("backend", filter(None, [self.backend]), (*BACKENDS, "none"))
        require_among("target", filter(None, [self.target]), TARGETS)
        require_among("keyword", self.keywords, self.KEYWORDS)
        require_among("strict reading", self.strict, self.STRICT)
        require_among("loose reading", self.loose, self.LOOSE)
        require_among("platform", self.on, PLATFORMS)
        for platform in self.on:
            self.for_platform(platform)

    def _require_list(self, name: str, kind: type, example: str) -> None:
        value = getattr(self, name)
        listed = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
        items = tuple(sorted(value, key=str) if isinstance(value, set) else value) if listed else ()
        if not listed or not all(isinstance(item, kind) for item in items):
            raise SetupError(f"{name} takes a list such as {example}, not {value!r}")
        object.__setattr__(self, name, items)

    @classmethod
    def require_fields(cls, names: Iterable[str]) -> None:
        require_among("declaration", names, [f.name for f in fields(cls)])

    def for_platform(self, platform: str) -> Self:
        """This declaration with the fields of `on[platform]` in place of its own."""
        changes = self.on.get(platform, {})
        if not isinstance(changes, Mapping):
            raise SetupError(f'on takes a dict for each platform, as in {{"{platform}": {{...}}}}')
        self.require_fields(changes)
        return replace(self, **{**changes, "on": {}})

    def promises(self, case: Case) -> bool:
        """Whether this case must use the fused kernel, given that a backend is promised."""
        if isinstance(self.fused_when, str):
            return case.has(self.fused_when)
        try:
            return self.fused_when is None or bool(self.fused_when(case))
        except SetupError as error:
            raise SetupError(f"in fused_when: {error}") from None
        except Exception as error:
            raise SetupError(f"fused_when(case) raised {describe(error)}") from None

    def claimed_keywords(self, function: Callable[..., Any]) -> set[str]:
        """The contract's keywords that the signature names, under their declared spelling."""
        try:
            parameters = inspect.signature(function).parameters.values()
        except (TypeError, ValueError):
            return {*self.IMPLICIT, *self.keywords}
        named = {p.name for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)}
        claimed = {word for word in self.KEYWORDS if self.keywords.get(word, word) in named}
        if any(p.kind is p.VAR_KEYWORD for p in parameters):
            return claimed | {*self.IMPLICIT, *self.keywords}
        for word in self.keywords.keys() - claimed:
            raise SetupError(
                f"keywords maps {word!r} to {self.keywords[word]!r}, which the function lacks"
            )
        return claimed

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Self:
        """The declaration on a function, or on what it wraps; else the default."""
        found = (getattr(layer, _ATTRIBUTE, None) for layer in _layers(function))
        declared = next((x for x in found if isinstance(x, Declaration)), None) or cls()
        if not isinstance(declared, cls):
            raise SetupError(f"it is declared as {declared.OPERATOR}, not as {cls.OPERATOR}")
        return declared

    @classmethod
    def decorator(cls, function: F | None, declared: Mapping[str, Any]) -> Any:
        cls.require_fields(declared)
        checked = cls(**declared)
        changes = {name: getattr(checked, name) for name in declared}

        def decorate(function: F) -> F:
            if not callable(function):
                raise SetupError(f"declarations go by keyword; {function!r} is not a function")
            declaration = replace(cls.of(function), **changes)
            everywhere = [declaration.for_platform(platform) for platform in PLATFORMS]
            if any(d.fused_when for d in everywhere) and not any(d.backend for d in everywhere):
                raise SetupError("fused_when says when a backend is promised, but none is declared")

            # A wrapper, so that two declarations of one library function do not collide.
            @functools.wraps(function)
            def declared_function(*args: Any, **kwargs: Any) -> Any:
                return function(*args, **kwargs)

            for name in (name for name in _JAX_METHODS if hasattr(function, name)):
                setattr(declared_function, name, getattr(function, name))
            result = function if isinstance(function, type) else declared_function
            setattr(result, _ATTRIBUTE, declaration)
            return cast(F, result)

        return decorate if function is None else decorate(function)


def _layers(function: Any) -> Iterator[Any]:
    """A callable, and what it calls through partials, wrappers and `__call__`, outermost first."""
    seen: list[Any] = []
    while function is not None and not any(function is layer for layer in seen):
        seen.append(function)
        yield from (function, type(function).__call__)
        partial = isinstance(function, functools.partial)
        function = function.func if partial else getattr(function, "__wrapped__", None)


def require_among(what: str, names: Iterable[object], known: Iterable[str]) -> None:
    choices = list(known)
    for name in names:
        if name not in choices:
            raise unknown(what, name, choices)


def require_positive(name: str, value: object) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise SetupError(f"{name} takes a positive whole number, not {value!r}")


def _dtype_name(dtype: Any) -> str:
    return str(getattr(dtype, "__name__", dtype))
