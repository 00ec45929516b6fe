"""Finds out how a function is called: its framework, its convention and its operator."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from .. import registry
from ..conventions import _contract
from ..conventions._form import Callee, Form
from ..conventions._rows import EAGER
from ..core.decorating import layers, signature_of
from ..errors import SetupError
from ..operators.attention.declaration import KEYWORDS, SPELLINGS
from . import reach

_RECOGNISABLE = {
    "attention": ("attention", "paged", "linear"),
    "paged": ("attention", "paged"),
    "linear": ("linear",),
}
"""For an operator that is asked for, those whose conventions a function is compared with."""
_OF_CONVENTIONS = "torch"
"""The framework of a function that follows one and shows no other."""


@dataclass(frozen=True)
class Recognised:
    callee: Callee
    form: Form
    convention: str | None = None
    others: Mapping[str, Form] = field(default_factory=dict)
    """The conventions that it may follow, though its names do not settle that."""

    @property
    def filled(self) -> str | None:
        """The parameter for its result, where its family returns that."""
        return self.callee.out if self.convention and "out" not in self.form.names else None


def recognise(
    function: Callable[..., Any],
    spec: str,
    operator: str,
    declared: Mapping[str, Any],
    built_in: bool,
) -> Recognised:
    """What is `declared` is not looked for."""
    callee, framework = _callee(function, spec, operator, declared), declared.get("framework")
    shown = (
        {framework} if framework or built_in else reach.frameworks_of(function, callee.annotations)
    )
    framework = next(iter(shown)) if len(shown) == 1 else None
    plain = replace(callee, framework=framework or registry.DEFAULT_FRAMEWORK)
    callee = replace(callee, framework=framework or _OF_CONVENTIONS)
    if convention := declared.get("convention"):
        found = Recognised(callee, _named(convention, callee), convention)
    elif built_in or operator not in _RECOGNISABLE:
        return Recognised(plain, Form(operator, "", None))
    else:
        found = _by_its_names(callee, Recognised(plain, _contract.form(plain)))
    if found.convention and len(shown) > 1:
        raise SetupError(
            'its code names both JAX and PyTorch. Declare framework="jax" or framework="torch", '
            "or pass --attn-framework"
        )
    _require_callable(found)
    return found


def _require_callable(found: Recognised) -> None:
    callee, form, family = found.callee, found.form, f"the {found.convention} convention"
    frameworks = form.frameworks or EAGER * bool(found.filled)
    if frameworks and callee.framework not in frameworks:
        why = family if found.convention and form.frameworks else "a result in `out`"
        choices = " or ".join(f'framework="{name}"' for name in frameworks)
        raise SetupError(f"{why} is for {choices}, and this is {callee.framework}")
    leading, own = list(callee.defaults)[: form.leading], (*form.found(callee).values(), "qkv")
    if found.convention and any(name in own for name in leading):
        raise SetupError(
            f"{family} passes the query, the keys and the values first, but its parameters begin "
            f"({', '.join(leading)}). Take them apart in a wrapper"
        )


def _named(convention: str, callee: Callee) -> Form:
    form = registry.load("convention", convention)(callee)
    if not isinstance(form, Form):
        raise SetupError(
            f"its parameters ({', '.join(callee.defaults)}) are not those of the {convention} "
            "convention"
        )
    return form


def _by_its_names(callee: Callee, contract: Recognised) -> Recognised:
    forms: dict[str, Form] = {}
    names, declared = list(callee.defaults), callee.declared
    # The operands of a packed or paged contract may well be named as a family names its own.
    options = {*names[contract.form.leading * contract.form.certain :]} - KEYWORDS.keys()
    for name in registry.installed("convention"):
        form = registry.is_ours("convention", name) and registry.load("convention", name)(callee)
        if form and form.operator in _RECOGNISABLE[callee.operator]:
            own = set(form.found(callee).values())
            is_described = not own.isdisjoint(declared.get("keywords", {}).values())
            if not is_described and (own & options or (form.certain and not contract.form.certain)):
                forms[name] = form
    certain = [
        name
        for name, form in forms.items()
        if form.certain and not _is_settled(callee, form, options)
    ]
    if len(certain) > 1:  # Families share names, but seldom those that a function requires.
        certain = [name for name in certain if _gives_all(callee, forms[name])]
    if len(certain) == 1 and not _is_mixed(callee, forms[certain[0]]):
        return Recognised(callee, forms[certain[0]], certain[0])
    return replace(contract, others=forms)


def _gives_all(callee: Callee, form: Form) -> bool:
    others = {*list(callee.defaults)[form.leading :]} - {*form.found(callee).values(), callee.out}
    return not any(map(callee.requires, others))


def _is_settled(callee: Callee, form: Form, options: set[str]) -> bool:
    """Whether the function fits the contract as it was declared, with no need of this family."""
    if callee.operator == "paged" != form.operator:
        return sum(map(callee.requires, callee.defaults)) == 6
    words = {word for text in callee.declared.get("unsupported", ()) for word in text.split("|")}
    ruled_out = " ".join(SPELLINGS.get(role, "") for role in KEYWORDS if KEYWORDS[role] in words)
    telling = options.intersection(form.found(callee).values())
    return bool(telling) and telling <= {*ruled_out.split()}


def _is_mixed(callee: Callee, form: Form) -> bool:
    """Whether it spells one of the family's options as the family does not."""
    spellings = (f"{role} {SPELLINGS.get(role, '')}" for role in form.names if role in KEYWORDS)
    theirs = {name for names in form.names.values() for name in names.split()}
    return any(name in callee.defaults for name in {*" ".join(spellings).split()} - theirs)


def require_one_layout(found: Recognised) -> None:
    """PyTorch's own attention has heads first, and shares `scale` and `is_causal` with ours."""
    callee, form = found.callee, found.form
    is_told = found.convention or form.certain or callee.declared.keys() & {"framework", "layout"}
    shared = {"scale", "is_causal", "alibi_slopes", "attention_chunk"}
    only_ours = (KEYWORDS.keys() - shared) & callee.defaults.keys()
    if (callee.framework, form.operator) == ("torch", "attention") and not (is_told or only_ours):
        raise SetupError(
            "it takes torch tensors, but its parameters do not say in which layout.\n"
            'For [B,N,T,H], as in scaled_dot_product_attention, declare convention="sdpa" or pass '
            "--attn-convention=sdpa\n"
            'For the contract\'s [B,T,N,H], declare layout="BTNH" or pass --attn-framework=torch'
        )


def _callee(
    function: Callable[..., Any], spec: str, operator: str, declared: Mapping[str, Any]
) -> Callee:
    signature, innermost = signature_of(function), list(layers(function))[-2]
    every = list(signature.parameters.values()) if signature else []
    named = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    annotations = {p.name: p.annotation for p in named if p.annotation is not p.empty}
    with suppress(Exception):  # A name in one may be imported for type checking alone.
        annotations |= inspect.get_annotations(innermost, eval_str=True)
    return Callee(
        name=getattr(innermost, "__name__", spec.rpartition(":")[2]),
        package=reach.package_of(innermost),
        defaults={p.name: p.default for p in named},
        annotations={name: str(annotation) for name, annotation in annotations.items()},
        is_open=signature is None or any(p.kind is p.VAR_KEYWORD for p in every),
        attributes=frozenset(reach.names_in(function) | reach.strings_in(function)),
        framework=registry.DEFAULT_FRAMEWORK,
        operator=operator,
        declared=declared,
    )
