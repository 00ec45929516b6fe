"""What an implementation says about itself, in the terms that every operator shares."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import islice
from typing import Any, Self

from ..errors import SetupError, require_among
from ..frames import describe
from ..planning.axes import Case
from ..registry import installed
from ..targets import TARGETS, require_backend
from .contract import Contract
from .known.entry import KnownFailure

DTYPES = ("float32", "bfloat16", "float16")
PLATFORMS = ("cpu", "gpu", "tpu")
# Planning takes time with the square of an axis's values, and with each pattern or shape.
MOST_VALUES, MOST_ENTRIES = 32, 256


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """The keywords that every operator's decorator takes; docs/declaring.md has the table."""

    contract: Contract = field(repr=False)
    framework: str | None = None
    convention: str | None = None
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

    def __post_init__(self) -> None:
        for name, kind, example in (
            ("dtypes", object, '["bfloat16"]'),
            ("unsupported", str, '["vmap"]'),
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
            self._require_list(
                "gradients", str, f"{list(self.contract.differentiable[:1])}, or False"
            )
            require_among("array with a gradient", self.gradients, self.contract.differentiable)
        object.__setattr__(self, "axes", choices("axes", self.axes))
        for name in ("framework", "convention"):
            require_among(name, filter(None, [getattr(self, name)]), installed(name))
        require_among("dtype", self.dtypes, DTYPES)
        require_backend(self.backend or None)
        require_among("target", filter(None, [self.target]), TARGETS)
        require_among("keyword", self.keywords, self.contract.keywords)
        for name in ("strict", "loose"):
            known = dict.fromkeys((*getattr(self.contract, name), *self.contract.either))
            require_among(f"{name} reading", getattr(self, name), known)
        for name in (name for name in self.strict if name in self.loose):
            raise SetupError(f"{name!r} is in both strict and loose")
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
        require_among("declaration", names, [f.name for f in fields(cls)][1:])

    def for_platform(self, platform: str) -> Self:
        """This declaration with the fields of `on[platform]` in place of its own."""
        changes = self.on.get(platform, {})
        if not isinstance(changes, Mapping):
            raise SetupError(f'on takes a dict for each platform, as in {{"{platform}": {{...}}}}')
        self.require_fields(changes)
        for name in changes.keys() & {"framework", "convention"}:
            raise SetupError(f"a function has one {name}, so declare it outside on")
        return replace(self, **{**changes, "on": {}})

    @property
    def with_gradients(self) -> tuple[str, ...]:
        every = self.contract.differentiable
        return every if self.gradients is True else tuple(self.gradients or ())

    @cached_property
    def tunings(self) -> dict[str, dict[str, Any]]:
        """For each keyword of `axes`, its values by the name that each has in a case's id."""
        return by_their_names(self.axes)

    @property
    def added(self) -> dict[str, dict[str, Any]]:
        """The same for the keywords that it adds to the contract. Those change the answer."""
        return {}

    @property
    def patterns(self) -> dict[str, str]:
        """Each keyword of the contract and each added one, with the cases that pass it."""
        added = {keyword: "|".join(names) for keyword, names in self.added.items()}
        return {**self.contract.keywords, **added}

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

    def declines(self, case: Case, raised: str) -> str | None:
        """Why a function that raises this in this case only leaves it unsupported, if it does."""
        return None

    @property
    def positional(self) -> tuple[str, ...]:
        return self.contract.positional

    @property
    def absent(self) -> tuple[str, ...]:
        """The contract's keywords that belong to another form of it."""
        return ()

    @property
    def implied(self) -> tuple[str, ...]:
        """The values that hold in every case, so that no case has to name them."""
        return ()

    @property
    def swapped(self) -> dict[str, int]:
        """For an array or a result, the first of two neighbouring axes that it has swapped."""
        return {}

    def spelling(self, word: str) -> str:
        return self.keywords.get(word, word)


def require_positive(name: str, value: object) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise SetupError(f"{name} takes a positive whole number, not {value!r}")


def _require_at_most(name: str, count: int, most: int = MOST_VALUES) -> None:
    if count > most:
        raise SetupError(f"{name} takes at most {most} values. Keep those that differ in kind")


def choices(what: str, given: Mapping[Any, Any]) -> dict[str, tuple[Any, ...]]:
    """The values of the function's own keywords. Ids and scripts spell them, so they are plain."""
    for keyword, values in given.items():
        if not (isinstance(keyword, str) and keyword.isidentifier()):
            raise SetupError(f"{what} takes the names of the function's keywords, not {keyword!r}")
        if not (isinstance(values, list | tuple | range) and values):
            raise SetupError(f"{what} takes a list for {keyword}, such as [8, 64], not {values!r}")
        _require_at_most(f"{keyword} in {what}", len(values[: MOST_VALUES + 1]))
        for value in values:
            if not all(type(x) in (int, float, bool, str, type(None)) for x in _parts(value)):
                raise SetupError(
                    f"{what} takes numbers, strings, booleans, None and tuples of them for "
                    f"{keyword}, not {value!r}. Give each such value a name, and look it up"
                )
        names = [_value_name(keyword, value) for value in values]
        if len(set(names)) < len(names):
            raise SetupError(f"two values of {keyword} in {what} have one name: {', '.join(names)}")
    _require_at_most(f"{what}, over all its keywords,", sum(map(len, given.values())))
    return {keyword: tuple(values) for keyword, values in given.items()}


def by_their_names(given: Mapping[str, Sequence[Any]]) -> dict[str, dict[str, Any]]:
    return {word: {_value_name(word, x): x for x in values} for word, values in given.items()}


def _parts(value: object) -> tuple[object, ...]:
    return value if type(value) is tuple else (value,)


def _value_name(keyword: str, value: object) -> str:
    text = re.sub(r"[^A-Za-z0-9_.-]+", "_", "x".join(map(str, _parts(value))))
    return f"{keyword}-{text}".lower()


def dtype_name(dtype: Any) -> str:
    return str(getattr(dtype, "__name__", dtype)).rpartition(".")[2]
