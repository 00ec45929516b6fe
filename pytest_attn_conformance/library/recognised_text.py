"""What the header, the summary and an error say of how a function was recognised."""

from collections.abc import Iterator

from .. import registry
from ..operators.attention.declaration import KEYWORDS
from .recognition import Recognised


def in_words(found: Recognised, arrays: str) -> str:
    """Empty if all is as the declaration and the defaults say."""
    callee, form = found.callee, found.form
    said = callee.declared.get("framework", registry.DEFAULT_FRAMEWORK), callee.operator
    adds_nothing = not form.call and form.declared.items() <= callee.declared.items()
    if adds_nothing and (callee.framework, form.operator) == said:
        return ""
    family = (
        f"the {found.convention} convention" if found.convention else "the contract's signature"
    )
    how = "declared" if "convention" in callee.declared else "recognised"
    return f"{how}: {family}, on {arrays}" + f", with a query {form.query}" * bool(form.query)


def unchecked(found: Recognised) -> Iterator[str]:
    """For the summary: what the function may offer, and its convention does not try."""
    callee, form, names = found.callee, found.form, found.form.found(found.callee)
    yield from filter(None, [form.note])
    lacking = [x for role, x in form.names.items() if KEYWORDS.get(role) and role not in names]
    lacking = [x.split()[0] for x in dict.fromkeys(lacking) if x]
    if found.convention and callee.is_open and lacking:
        yield f"**kwargs does not get {', '.join(lacking)}; only parameters are checked"


def other_readings(found: Recognised) -> str:
    """To follow an error about the contract's reading."""
    return "".join(
        f"\nIf it follows the {name} convention, which takes {form.query}, "
        f'declare convention="{name}" or pass --attn-convention={name}'
        for name, form in found.others.items()
    )
