"""Each check of a case, shown failing on code that is wrong in just that way."""

import jax
import jax.numpy as jnp
import pytest
from cases import Cases
from jax.nn import dot_product_attention as right

from pytest_attn_conformance import attention_impl
from pytest_attn_conformance.core.record import CaseResult, SuiteResult
from pytest_attn_conformance.core.settings import Settings
from pytest_attn_conformance.library.start import checker_for, operator_named, suite_for


def start(function, **settings):
    settings = Settings(**settings)
    checker = checker_for(
        suite_for(operator_named("attention"), "mine", function, settings), settings
    )
    return checker, Cases(checker.suite)


def verdict(function, name="default", **settings):
    checker, cases = start(function, **settings)
    return checker.verdict(cases[name])


def with_rules(plain=right, forward=right, gradients=lambda *grads: grads):
    function = jax.custom_vjp(lambda q, k, v: plain(q, k, v))
    function.defvjp(
        lambda *qkv: (forward(*qkv), qkv),
        lambda qkv, cotangent: gradients(*jax.vjp(right, *qkv)[1](cotangent)),
    )
    return lambda q, k, v: function(q, k, v)


def doubled(q, k, v):
    return 2 * right(q, k, v)


@pytest.mark.parametrize(
    ("function", "case", "kind", "text"),
    [
        (
            lambda q, k, v: right(q, k, v)[0],
            "batch-of-one",
            "shape",
            "output is float32[10, 6, 32], want float32[1, 10, 6, 32]",
        ),
        (lambda q, k, v: (right(q, k, v), None), "default", "shape", "output is a tuple"),
        (
            lambda q, k, v, return_residual=False: right(q, k, v),
            "residual",
            "shape",
            "residual is missing",
        ),
        (
            lambda q, k, v: right(q, k, v).astype("float32"),
            "bfloat16",
            "dtype",
            "output is float32",
        ),
        (
            lambda q, k, v: right(q, k, v).at[1, 2].set(jnp.nan),
            "default",
            "not-finite",
            "first at [b=1, t=2",
        ),
        (with_rules(plain=doubled), "default", "values", "output differs"),
        (
            with_rules(forward=doubled),
            "default",
            "values",
            "output of the differentiated call differs",
        ),
        (
            with_rules(gradients=lambda q, k, v: (q, k / 2, v)),
            "default",
            "gradient",
            "dkey differs",
        ),
        (attention_impl(with_rules(), strict=["jvp"]), "jvp", "raised", "forward-mode"),
    ],
    ids=[
        "shape",
        "tuple",
        "residual",
        "dtype",
        "nan",
        "plain",
        "differentiated",
        "gradient",
        "jvp",
    ],
)
def test_each_check_fails(function, case, kind, text):
    finding = verdict(function, case).findings[0]
    assert finding.kind == kind and text in finding.text


def test_a_gradient_off_by_a_factor_is_named():
    function = with_rules(gradients=lambda q, k, v: (0 * q, k / 2, v))
    assert verdict(function).misreading == "dquery is all zero; dkey is 2 times too small"


def test_another_layout_and_other_keyword_names_take_one_decorator():
    def heads_first(q, k, v, causal=False, lse=False):
        results = right(
            *(x.swapaxes(1, 2) for x in (q, k, v)), is_causal=causal, return_residual=lse
        )
        return jax.tree.map(lambda x: x.swapaxes(1, 2), results)

    keywords = {"is_causal": "causal", "return_residual": "lse"}
    declared = attention_impl(heads_first, layout="BNTH", keywords=keywords)
    assert [verdict(declared, case).kinds for case in ("causal", "residual")] == [[], []]
    assert verdict(attention_impl(heads_first, keywords=keywords), "causal").kinds


@pytest.mark.jax_version
def test_the_implementation_gets_what_the_case_names():
    seen = []

    def spy(q, k, v, **options):
        seen.append((jax.typeof(q).weak_type, jax.typeof(k).weak_type, sorted(options)))
        return right(q, k, v, **options)

    for case, expected in [
        ("weak-query", (True, False, [])),
        ("causal", (False, False, ["is_causal"])),
    ]:
        assert verdict(spy, case).kinds == []
        assert seen[-2:] == [expected] * 2


def test_a_rounding_that_xla_may_skip_under_jit_shows_in_the_eager_case():
    def rounds(q, k, v, bias=None):
        return right(q, k, v, bias.astype(q.dtype))

    assert "values" in verdict(rounds, "bfloat16+bias-float32+eager", diagnose=False).kinds
    assert verdict(right, "bfloat16+bias-float32+eager").kinds == []


def test_a_seed_changes_the_values_and_not_the_mask():
    staged = [
        checker.workload(cases["mask-full"]).arrays
        for checker, cases in (start(right, seed=n) for n in (0, 0, 1))
    ]
    assert (staged[0]["query"] == staged[1]["query"]).all()
    assert (staged[0]["query"] != staged[2]["query"]).any()
    assert (staged[0]["mask"] == staged[2]["mask"]).all()


def test_failures_with_one_misreading_are_one_cause_under_its_smallest_case():
    def failure(reduced, misreading):
        fields = {"outcome": "failed", "kinds": ["values"], "reduced_misreading": misreading}
        return CaseResult(
            "attention[mine]", f"masks[{reduced}]", "masks", {}, reduced=reduced, **fields
        )

    cases = [
        failure("tall+window-left", "short"),
        failure("window-both", "short"),
        failure("gqa", None),
    ]
    assert SuiteResult(None, cases).causes == {
        "window-both: short": [cases[1], cases[0]],
        "gqa: wrong values": cases[2:],
    }


@pytest.mark.parametrize(
    "pack", [lambda y, h, c: (y, (h, c)), lambda y, h, c: (y, h)], ids=["nested", "two"]
)
def test_an_lstm_that_packs_its_results_otherwise_is_told_how(pack):
    def function(x, h0, c0, *weights):
        return pack(jnp.zeros((*x.shape[:2], h0.shape[1])), h0, c0)

    checker = checker_for(
        suite_for(operator_named("lstm"), "mine", function, Settings()), Settings()
    )
    message = checker.verdict(checker.suite.plan.cases[0]).message
    assert message == "it returns 2 results, want (y, h_n, c_n)"
