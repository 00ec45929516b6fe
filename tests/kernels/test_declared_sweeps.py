"""Head counts, a function's own keywords, refusals and single queries."""

import jax
import jax.numpy as jnp
import pytest
from jax.nn import dot_product_attention as right

from pytest_attn_conformance import Unsupported, attention_impl
from pytest_attn_conformance.errors import SetupError
from pytest_attn_conformance.report import failure


def plain(q, k, v, *, is_causal=False):
    return right(q, k, v, is_causal=is_causal)


def test_every_call_has_declared_heads(checked):
    heads = [(8, 2), (8, 8), (16, 1), (24, 3)]
    run = checked(attention_impl(plain, heads=heads))
    sizes = [run.suite.sizes(case) for case in run.cases.values()]
    assert {(size["N"], size["K"]) for size in sizes} == set(heads)
    assert (sizes[0]["N"], sizes[0]["K"]) == (8, 2)
    assert {run.cases[name]["heads"] for name in run.named("sharded-heads")} == {
        "gqa-8x2",
        "mha-8x8",
    }
    assert not {"mha", "gqa", "mqa"} & set(run.suite.unclaimed)

    operator, declared = run.suite.operator, run.suite.declaration
    swept = [
        s.at(sizes[0], s.sizes[-1]) for a in "BTSNGH" for s in operator.sizing.sweeps(a, declared)
    ]
    assert {(size["N"], size["K"]) for size in swept} == {(8, 2)}


def test_a_kernel_for_multiples_of_eight_heads_passes(checked):
    def eights(q, k, v):
        if q.shape[-2] % 8:
            raise Unsupported("heads")
        return right(q, k, v)

    assert checked(eights)["default"].outcome == "unsupported"
    assert checked(attention_impl(eights, heads=[(8, 8)]))["default"].outcome == "passed"


def blocked(faulty_block):
    """With that block size, the causal mask of every later block of queries starts anew."""

    @attention_impl(axes={"block_q": [128, 256]}, dtypes=["float32"], unsupported=["unbatched"])
    def function(q, k, v, *, block_q, is_causal=False):
        rows = jnp.arange(q.shape[1])
        rows = rows % block_q if block_q == faulty_block else rows
        mask = rows[:, None] >= jnp.arange(k.shape[1]) if is_causal else None
        return right(q, k, v, mask=mask)

    return function


def test_a_fault_in_one_block_size_is_caught(checked):
    run = checked(blocked(256), input="ordinary")
    large = run.named("square-long-1152x1152")
    assert {run.cases[name]["block_q"]: run[name].outcome for name in large} == {
        "block_q-128": "passed",
        "block_q-256": "failed",
    }
    assert "never passed" not in run.summary


def test_own_values_meet_every_other_value(checked):
    run = checked(blocked(None))
    for own in ("block_q-128", "block_q-256"):
        met = {value for name in run.named(own) for value in run.cases[name].values.values()}
        assert met >= {value for axis in run.suite.space.axes for value in axis.values} - {
            *("block_q-128", "block_q-256")
        }


def test_the_smoke_level_and_the_search_for_thresholds_try_each_own_value(checked):
    @attention_impl(axes={"splits": [1, 4]}, dtypes=["float32"], heads=[(1, 1)])
    def function(q, k, v, *, splits):
        if splits > 1 and q.shape[-1] > 200:
            return 2 * right(q, k, v)
        return right(q, k, v)

    assert "square-blocks+splits-4" in checked(function, level="smoke").cases
    result = checked(function)["paths-H"]
    assert result.outcome == "failed" and "splits-4" in result.thresholds[0]


def test_refused_lengths_are_not_rounded_and_a_refused_jvp_is_taken(checked):
    @jax.custom_vjp
    def whole_blocks(q, k, v):
        assert q.shape[1] % 128 == 0
        return right(q, k, v)

    whole_blocks.defvjp(lambda *x: (whole_blocks(*x), x), lambda x, g: jax.vjp(right, *x)[1](g))
    refuses = ["wide-over-block", "jvp"]
    run = checked(attention_impl(whole_blocks, seq_multiple=128, refuses=refuses))
    assert [run[name].outcome for name in run.named("refused")] == ["passed", "passed"]


def test_a_refusal_passes_only_if_the_function_raises(checked):
    def picky(q, k, v, *, mask=None, is_causal=False):
        if mask is not None or k.shape[-2] == 1 or q.shape[-3] % 2:
            raise ValueError("not supported")
        return right(q, k, v)

    refuses = ["mask", "causal", "gqa|mqa", "wide-odd"]
    run = checked(attention_impl(picky, refuses=refuses, seq_multiple=2))
    assert {name: run[name].kinds for name in run.named("mask|causal|gqa|mqa|wide-odd")} == {
        **{f"mask-{form}+refused": [] for form in ("full", "per-example", "keys", "2d")},
        "causal+refused": ["not-refused"],
        "gqa+refused": ["not-refused"],
        "mqa+refused": [],
        "wide-odd+refused": [],
    }
    assert run.record.pairs_passed == 0


def test_a_refused_call_is_otherwise_one_that_the_function_takes(checked):
    declared = attention_impl(right, refuses=["float32", "window-both+!causal"], heads=[(4, 4)])
    run = checked(declared, level="smoke")
    assert run.named("refused") == ["float32+refused", "window-both+refused"]
    assert run.cases["window-both+refused"]["dtype"] == "bfloat16"


def test_refusals_alone_do_not_make_a_run_green(checked):
    def never(q, k, v, *, is_causal=False):
        raise Unsupported("wrong chip")

    run = checked(attention_impl(never, refuses=["causal"]), level="smoke")
    assert [name for name in run.cases if run[name].outcome == "passed"] == ["causal+refused"]
    assert run.record.checked_nothing == "passed no case"


def test_single_queries_beside_whole_blocks(checked):
    def lengths(**declared):
        run = checked(attention_impl(plain, seq_multiple=128, **declared))
        sizes = [run.suite.sizes(case) for case in run.cases.values()]
        assert {size["S"] % 128 for size in sizes} == {0}
        return {size["T"] % 128 for size in sizes}

    assert lengths() == {0}
    assert lengths(single_query=True) == {0, 1}
    assert lengths(decode_only=True) == {1}


def test_the_smoke_level_catches_a_decode_path_that_reads_few_keys(checked):
    def short_sighted(q, k, v):
        seen = 16 if q.shape[-3] == 1 else None
        return right(q, k[..., :seen, :, :], v[..., :seen, :, :])

    run = checked(short_sighted, level="smoke", input="ordinary")
    (name,) = run.named("wide-decode-long")
    assert run[name].outcome == "failed"
    standard = checked(attention_impl(short_sighted, heads=[(4, 2)]), diagnose=True)
    assert "rounded" not in failure.text(standard["bfloat16+wide-decode-long+high-logits"], "")


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"heads": [8, 2]}, r"takes a list such as \[\(8, 8\)"),
        ({"heads": [(8, 3)]}, "no multiple of 3 key heads"),
        ({"heads": []}, "at least one pair"),
        ({"axes": {"block": 128}}, "takes a list for block"),
        ({"axes": {"block": [1, 1]}}, "have one name"),
        ({"axes": {"block": [object()]}}, "Give each such value a name"),
        ({"axes": {"block": [1]}}, "keyword that the function lacks"),
        ({"axes": {"is_causal": [True]}}, "already uses the word"),
        ({"gradients": ["sinks"]}, "which the function does not take"),
        ({"heads": [(8, 8)], "shapes": [dict(B=1, T=8, S=8, N=8, K=2, H=8)]}, "sizes are gqa"),
        ({"backend": "__cudnn$fmha"}, 'say backend="cudnn"'),
        ({"refuses": ["cuasal"]}, "Did you mean 'causal'"),
        ({"refuses": ["low-logits"]}, "cannot see"),
        ({"refuses": ["gqa+mqa"]}, "no such call"),
    ],
)
def test_bad_declarations(checked, declared, message):
    with pytest.raises(SetupError, match=message):
        checked(attention_impl(plain, **declared))
