"""Makes a function of some convention into one that follows its operator's contract."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter, Signature
from typing import Any

from ..conventions import _form, _rows
from ..conventions._form import Send
from ..core.contract import Contract
from ..frameworks.script import source_of
from .recognition import Recognised


@dataclass(frozen=True)
class Adapter:
    found: Recognised
    contract: Contract

    @cached_property
    def fields(self) -> dict[str, Any]:
        """The convention's declaration, with the user's."""
        found, users = self.found, self.found.callee.declared
        family, fields = found.form.declared, _together(found.form.declared, users)

        def on(platform: str) -> dict[str, Any]:
            familys, own = (x.get("on", {}).get(platform, {}) for x in (family, users))
            merged = _together(_together(family, familys), {**users, **own})
            return {name: merged[name] for name in (*familys, *own)}

        if platforms := [*family.get("on", ()), *users.get("on", ())]:
            fields["on"] = {platform: on(platform) for platform in platforms}
        return fields | {"framework": found.callee.framework, "convention": found.convention}

    @cached_property
    def names(self) -> dict[str, str]:
        """The function's name for each role that it has."""
        return self.found.form.found(self.found.callee)

    @cached_property
    def options(self) -> list[str]:
        """The contract's keywords that the convention translates."""
        keywords, seeded = self.contract.keywords, self.found.callee.framework == "torch"
        # In any other framework, a family's dropout has no random key to draw from.
        lacking = [keywords[seed] for seed in self.contract.seeds if not seeded]
        return [role for role in self.names if role in keywords and keywords[role] not in lacking]

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if (call := self.found.form.call) is None:
            return function
        out = self.found.filled
        send = self._send(_rows.filling(function, out) if out else function)

        def adapted(*arrays: Any, **options: Any) -> Any:
            return call(send, *arrays, **options)

        vars(adapted)["__signature__"] = self._signature
        return adapted

    def script(self) -> str:
        """The lines that do the same to FUNCTION."""
        if (call := self.found.form.call) is None:
            return ""
        modules = (_form, _rows, inspect.getmodule(call))
        send = self._send(call)
        return (
            "".join(source_of(module) for module in modules if module)
            + f"FUNCTION = filling(FUNCTION, {self.found.filled!r})\n" * bool(self.found.filled)
            + f"SEND = Send(FUNCTION, {send.names}, {send.off}, {send.traits})\n"
            + f"FUNCTION = lambda *arrays, **options: {call.__name__}(SEND, *arrays, **options)\n"
        )

    def _send(self, function: Callable[..., Any]) -> Send:
        form, defaults = self.found.form, self.found.callee.defaults
        # None stands for the family's own default, and any other may not be the family's.
        off = {
            role: form.off.get(role)
            for role, name in self.names.items()
            if defaults.get(name) is not None and repr(defaults[name]) != repr(form.off.get(role))
        }
        swapped = "residual-layout" in self.fields.get("loose", ())
        names = {role: self.names.get(role) for role in form.names}
        traits = {"residual_swapped": swapped, "latent": dict(self.fields.get("latent") or ())}
        return Send(function, names, off, {**form.traits, **traits})

    @cached_property
    def _signature(self) -> Signature:
        """What the convention translates, and then the parameters that it leaves as they are."""
        callee, declared = self.found.callee, self.found.callee.declared
        others = list(callee.defaults.items())[self.found.form.leading :]
        passed = (*self.names.values(), self.found.filled)
        defaults = {name: x for name, x in others if name not in passed}
        users = [*declared.get("keywords", {}).values(), *declared.get("axes", {})]
        users += declared.get("options", {})
        taken = [name for name in users if callee.is_open or name in callee.defaults]
        defaults = dict.fromkeys([*self.options, *taken]) | defaults
        keywords = (Parameter(n, Parameter.KEYWORD_ONLY, default=x) for n, x in defaults.items())
        return Signature([Parameter("operands", Parameter.VAR_POSITIONAL), *keywords])


def _together(conventions: Mapping[str, Any], users: Mapping[str, Any]) -> dict[str, Any]:
    """A declaration adds to a convention's limits and readings, and wins everywhere else."""
    fields = {**conventions, **users}
    for name, opposite in (("unsupported", ""), ("strict", "loose"), ("loose", "strict")):
        kept = [x for x in conventions.get(name, ()) if x not in users.get(opposite, ())]
        fields[name] = (*kept, *users.get(name, ()))
    return fields
