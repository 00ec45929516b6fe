"""What an implementation says about itself, in the terms that every operator shares."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar, Self, TypeVar, cast

from ..errors import SetupError, unknown
from ..frames import describe
from ..planning.axes import Case
from ..registry import FRAMEWORKS
from ..targets import TARGETS, require_backend
from .known.entry import KnownFailure

DTYPES = ("float32", "bfloat16", "float16")
PLATFORMS = ("cpu", "gpu", "tpu")
# Planning takes time with the square of an axis's values, and with each pattern or shape.
MOST_VALUES, MOST_ENTRIES = 32, 256
_ATTRIBUTE = "__attn_conformance__"
# Of custom_vjp, jit and their kin. A declared function keeps them.
_JAX_METHODS = (
    *("defvjp", "defjvp", "defjvps", "def_vmap", "def_partition"),
    *("trace", "lower", "eval_shape", "clear_cache"),
)

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """The keywords that every operator's decorator takes; docs/your-function.md has the table."""

    framework: str | None = None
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
    gradients: bool | Sequence[str] = True
    axes: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    refuses: Sequence[str] = ()

    OPERATOR: ClassVar[str]
    KEYWORDS: ClassVar[Mapping[str, str]]
    """Each keyword of the contract, and the pattern of the case values that pass it.

    The pattern is empty if every case does.
    """
    SPELLINGS: ClassVar[Mapping[str, str]] = {}
    """For a keyword, the names that well-known libraries give it."""
    FORMS: ClassVar[tuple[str, ...]] = ()
    """Options that the arrays' shapes choose, with no keyword."""
    MAY_REQUIRE: ClassVar[tuple[str, ...]] = ()
    """The keywords that need no default. The cases that do not pass one are then left out."""
    IMPLICIT: ClassVar[tuple[str, ...]]
    """The keywords that `**kwargs` claims."""
    DIFFERENTIABLE: ClassVar[tuple[str, ...]]
    STRICT: ClassVar[tuple[str, ...]] = ("jvp", "vmap")
    LOOSE: ClassVar[tuple[str, ...]] = ("tf32",)

    def __post_init__(self) -> None:
        for name, kind, example in (
            ("dtypes", object, '["bfloat16"]'),
            ("unsupported", str, '["gqa"]'),
            ("refuses", str, '["mask"]'),
            ("strict", str, '["jvp"]'),
            ("loose", str, '["tf32"]'),
            ("shapes", Mapping, "[dict(B=2, T=64, ...)]"),
            ("known_failures", KnownFailure, "[KnownFailure(...)]"),
        ):
            self._require_list(name, kind, example, MOST_ENTRIES)
        object.__setattr__(self, "dtypes", tuple(map(dtype_name, self.dtypes)))
        for name in ("keywords", "on", "axes"):
            if not isinstance(getattr(self, name), Mapping):
                raise SetupError(f"{name} takes a dict, not {getattr(self, name)!r}")
        for name in (f.name for f in fields(self) if f.type is bool):
            if not isinstance(getattr(self, name), bool):
                raise SetupError(f"{name} takes True or False, not {getattr(self, name)!r}")
        if not (isinstance(self.fused_when, str | None) or callable(self.fused_when)):
            raise SetupError(f"fused_when takes a pattern or a function, not {self.fused_when!r}")
        if not isinstance(self.gradients, bool):
            self._require_list("gradients", str, f'["{self.DIFFERENTIABLE[0]}"], or False')
            require_among("array with a gradient", self.gradients, self.DIFFERENTIABLE)
        object.__setattr__(self, "axes", {k: _choices(k, v) for k, v in self.axes.items()})
        _require_at_most("axes, over all its keywords,", sum(map(len, self.axes.values())))
        require_among("framework", filter(None, [self.framework]), FRAMEWORKS)
        require_among("dtype", self.dtypes, DTYPES)
        require_backend(self.backend or None)
        require_among("target", filter(None, [self.target]), TARGETS)
        require_among("keyword", self.keywords, self.KEYWORDS)
        require_among("strict reading", self.strict, self.STRICT)
        require_among("loose reading", self.loose, self.LOOSE)
        require_among("platform", self.on, PLATFORMS)
        for platform in self.on:
            self.for_platform(platform)

    def _require_list(self, name: str, kind: Any, example: str, most: int = MOST_VALUES) -> None:
        value = getattr(self, name)
        listed = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
        ordered = sorted(value, key=str) if isinstance(value, set) else value
        items = tuple(islice(ordered, most + 1)) if listed else ()
        _require_at_most(name, len(items), most)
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
        if "framework" in changes:
            raise SetupError("a function has one framework, so declare it outside on")
        return replace(self, **{**changes, "on": {}})

    @property
    def with_gradients(self) -> tuple[str, ...]:
        return self.DIFFERENTIABLE if self.gradients is True else tuple(self.gradients or ())

    @cached_property
    def tunings(self) -> dict[str, dict[str, Any]]:
        """For each keyword of `axes`, its values by the name that each has in a case's id."""
        return {
            keyword: {_value_name(keyword, value): value for value in values}
            for keyword, values in self.axes.items()
        }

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

    @property
    def options(self) -> dict[str, str]:
        """The `KEYWORDS` that a function of this kind may be passed."""
        return dict(self.KEYWORDS)

    def spelling(self, word: str) -> str:
        return self.keywords.get(word, word)

    def claimed_keywords(self, function: Callable[..., Any]) -> set[str]:
        """The contract's keywords that the signature names, under their declared spelling."""
        if (signature := signature_of(function)) is None:
            return {*self.IMPLICIT, *self.keywords}
        parameters = signature.parameters.values()
        named = {p.name for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)}
        claimed = {word for word in self.KEYWORDS if self.spelling(word) in named}
        if any(p.kind is p.VAR_KEYWORD for p in parameters):
            return claimed | {*self.IMPLICIT, *self.keywords}
        for word in self.keywords.keys() - claimed:
            raise SetupError(
                f"keywords maps {word!r} to {self.keywords[word]!r}, which the function lacks"
            )
        return claimed

    def required_keywords(self, function: Callable[..., Any]) -> set[str]:
        if (signature := signature_of(function)) is None:
            return set()
        bare = {p.name for p in signature.parameters.values() if p.default is p.empty}
        claimed = self.claimed_keywords(function) & set(self.MAY_REQUIRE)
        return {word for word in claimed if self.spelling(word) in bare}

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
            # A torch module or custom op takes *args, and hands them to the function that it holds.
            for name in ("forward", "_init_fn") if declaration.framework == "torch" else ():
                if held := getattr(function, name, None):
                    vars(declared_function)["__signature__"] = inspect.signature(held)
            result = function if isinstance(function, type) else declared_function
            setattr(result, _ATTRIBUTE, declaration)
            return cast(F, result)

        return decorate if function is None else decorate(function)


def signature_of(function: Callable[..., Any]) -> inspect.Signature | None:
    """A function that is written in C may have none."""
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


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


def _require_at_most(name: str, count: int, most: int = MOST_VALUES) -> None:
    if count > most:
        raise SetupError(f"{name} takes at most {most} values. Keep those that differ in kind")


def _choices(keyword: object, values: Any) -> tuple[Any, ...]:
    if not (isinstance(keyword, str) and keyword.isidentifier()):
        raise SetupError(f"axes takes the names of the function's keywords, not {keyword!r}")
    if not (isinstance(values, list | tuple | range) and values):
        raise SetupError(f"axes takes a list for {keyword}, such as [128, 256], not {values!r}")
    _require_at_most(f"{keyword} in axes", len(values[: MOST_VALUES + 1]))
    names = [_value_name(keyword, value) for value in values]
    if len(set(names)) < len(names):
        raise SetupError(f"two values of {keyword} in axes have one name: {', '.join(names)}")
    return tuple(values)


def _value_name(keyword: str, value: object) -> str:
    """Ids and scripts spell the value, so it must be a plain one."""
    parts = value if type(value) is tuple else (value,)
    if not all(type(part) in (int, float, bool, str, type(None)) for part in parts):
        raise SetupError(
            f"axes takes numbers, strings, booleans, None and tuples of them, not {value!r}. "
            "Give each such value a name, and look it up in your function"
        )
    return f"{keyword}-{re.sub(r'[^A-Za-z0-9_.-]+', '_', 'x'.join(map(str, parts)))}".lower()


def dtype_name(dtype: Any) -> str:
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
