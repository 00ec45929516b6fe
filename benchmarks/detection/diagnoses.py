"""What the plugin says of each written fault, and whether that is true."""

import re
from collections import Counter
from math import prod

import numpy as np

from .trials import table, with_function

WAYS = ("a name", "the keys seen", "a plain statement")


def measure(base, faults, catches):
    """Returns whether the checker confirms each catch, and says nothing false."""
    said, false, disputed = Counter(), [], []
    for name, cases in catches.items():
        if not cases:
            continue
        # Diagnosis is slow on a large case, so the smallest catch goes to the checker.
        case, fault = min(cases, key=lambda c: prod(base.suite.sizes(c).values())), faults[name]
        verdict = with_function(base, fault.model.function()).verdict(case)
        if not verdict.findings or "raised" in verdict.kinds:
            disputed.append(f"{name}, in {case.id}: {verdict.findings}")
        elif verdict.diagnosis:
            claims = _claims(verdict.diagnosis, fault, base.workload(case).calls[0])
            said.update({way for way, _, true in claims if true})
            said["any of them"] += any(true for *_, true in claims)
            false += [f"{name}, in {case.id}: {text}" for _, text, true in claims if not true]
            print(f"{name}:", *(text for _, text, _ in claims), sep="\n    ")
    columns = [*WAYS, "any of them"]
    table(["faults", *columns], [[len(faults), *(said[way] for way in columns)]])
    print(f"false diagnoses: {len(false)}", *false, sep="\n  ")
    print(f"catches that the checker does not confirm: {len(disputed)}", *disputed, sep="\n  ")
    return not (false or disputed)


def _claims(diagnosis, fault, call):
    """A statement is a comparison of two arrays, and needs no second look. The others infer."""
    claims = [(WAYS[2], text, True) for text in diagnosis.statements]
    if (text := diagnosis.misreading or "").startswith("matches the oracle"):
        claims.append((WAYS[0], text, bool(fault.named and re.search(fault.named, text))))
    elif text:
        claims.append((WAYS[2], text, True))
    if seen := diagnosis.keys_seen:
        claims.append((WAYS[1], seen.sentence, _really_saw(seen, fault.model, call)))
    return claims


def _really_saw(seen, model, call):
    """Asks the NumPy kernel about the first wrong cell of the picture, by changing one number.

    The queries and keys are the failing call's own, made small so that no weight underflows.
    """
    array, b, n = re.match(
        r"keys seen in (\w+|the output), example (\d+), head (\d+)", seen.title
    ).groups()
    t, s, mark = next(
        (seen.first_query + i, seen.first_key + j, mark)
        for i, row in enumerate(seen.rows)
        for j, mark in enumerate(row)
        if mark in "+-"
    )
    given = {**call.arrays, **call.options}
    for name in given.keys() & {"query", "key", "bias", "sinks"}:
        given[name] = np.tanh(given[name]) / given[name].dtype.type(4)
    example = (int(b),) * (given["query"].ndim - 3)
    group = given["query"].shape[-2] // given["key"].shape[-2]
    query, key = (*example, t, int(n)), (*example, s, int(n) // group)

    def only(index, like):
        ones = np.zeros_like(like)
        ones[index] = 1
        return ones

    cotangents = {"output": only(query, call.cotangents["output"])}
    if array == "dquery":
        # With no query, a key reaches dquery only through its own logit's gradient.
        given |= {"query": np.zeros_like(given["query"]), "key": only(key, given["key"])}
        effect = model.run(given, cotangents)[1]["query"][query]
    elif array == "dvalue":
        effect = model.run(given, cotangents)[1]["value"][key]
    else:
        given["value"] = only((*example, s), given["value"])
        effect = model.run(given)[0]["output"][query]
    return bool(effect.any()) == (mark == "+")
