"""What the contract leaves open passes, and each declared reading moves only its own line."""

import numpy as np
import pytest
from pytest_attn_conformance.implementations import reference

from benchmarks.detection.attention_faults import FAULTS
from benchmarks.detection.attention_model import FLASH
from benchmarks.detection.correct_attention import CORRECT
from benchmarks.detection.steps import rounded
from benchmarks.detection.traced_faults import flash
from benchmarks.detection.trials import Staged, Trial, checker, runs_of

JAX_NN = ("bias", "mask", "is_causal", "query_seq_lengths", "key_value_seq_lengths")


def tf32(x, s):
    mantissa, exponent = np.frexp(x)
    return np.ldexp(np.round(mantissa * 2**11) / 2**11, exponent)


@pytest.fixture
def kinds(verdict):
    def run(model, case, **declared):
        found = verdict("attention", model.function(claims=JAX_NN, **declared), case)
        assert found.unsupported is None
        return found.kinds

    return run


@pytest.mark.parametrize("case", ["float16", "bfloat16+high-logits", "mask-full+empty-row"])
@pytest.mark.parametrize("name", CORRECT)
def test_correct_attention_passes(caught, name, case):
    found = caught("attention", flash, CORRECT[name].function(), case)
    assert not found.findings and found.ratio < 1


def test_only_the_strict_reading_wants_empty_rows_zero(kinds):
    mean_of_values, case = CORRECT["unfused, additive mask"], "mask-full+empty-row"
    assert kinds(mean_of_values, case) == []
    assert kinds(mean_of_values, case, strict=["empty-rows"]) == ["values"]
    assert kinds(FLASH, case, strict=["empty-rows"]) == []


def test_a_row_of_the_lowest_bias_need_only_be_finite():
    base = checker("attention", reference.attention)
    run = next(r for r in runs_of(base.suite) if r.name == "bias-full+lowest-bias")
    (call,) = base.workload(run).calls
    bound = base.suite.operator.oracle(call, base.precision(run))["output"].bound
    assert np.isinf(bound).all((0, 2, 3)).nonzero()[0].tolist() == [2]


def test_only_the_strict_readings_plan_nan_padding_and_jvp():
    assert not any(c.has("nan-padding|jvp") for c in checker("attention", flash).suite.plan.cases)


def test_the_strict_reading_rejects_nan_that_leaks_from_padding(kinds, verdict):
    case = "kv-lengths+nan-padding"
    assert kinds(FLASH, case, strict=["nan-padding"]) == ["not-finite"]
    assert verdict("attention", reference.attention, case).ratio < 1
    assert verdict("attention", reference.attention, case).kinds == []


def test_the_strict_reading_rejects_a_function_with_no_forward_mode(kinds, verdict):
    assert kinds(FLASH, "jvp", strict=["jvp"]) == ["raised"]
    assert verdict("attention", reference.attention, "jvp").kinds == []


def test_the_loose_reading_frees_padded_rows_and_not_padded_keys(kinds):
    rows, keys = FAULTS["padded rows not zeroed"].model, FAULTS["key length is inclusive"].model
    assert "values" in kinds(rows, "q-lengths")
    assert kinds(rows, "q-lengths", loose=["padded-rows"]) == []
    assert "values" in kinds(keys, "kv-lengths", loose=["padded-rows"])


def test_the_loose_reading_admits_rounded_logits_and_no_dropped_scale(kinds):
    narrow, unscaled = FLASH.but(scores=rounded), FAULTS["default scale is 1"].model
    assert "values" in kinds(narrow, "bfloat16+high-logits")
    assert kinds(narrow, "bfloat16+high-logits", loose=["logits"]) == []
    assert "values" in kinds(unscaled, "bfloat16", loose=["logits"])


def test_the_loose_reading_admits_tf32_and_no_wrong_default_scale(kinds):
    coarse = FLASH.but(**dict.fromkeys(("q", "k", "v", "factors", "d_out", "d_scores"), tf32))
    wrong = FAULTS["default scale from the padded head dim"].model
    assert "values" in kinds(coarse, "default")
    assert kinds(coarse, "default", loose=["tf32"]) == []
    assert "values" in kinds(wrong, "head-dim-24", loose=["tf32"])


def test_a_gradient_that_only_negligible_weights_make_is_no_false_alarm():
    """Each row sees one peak at most, so the true gradient of the query is near 1e-26."""
    base = checker("attention", flash, level="smoke")
    case = base.suite.case(
        "pairs[bfloat16+head-dim-128+scale-custom+bias-full+mask-per-example+causal+window-int"
        "+unbatched+peaked-logits-few+value-dim-larger+query-offset+segments+dropout]"
    )
    assert Staged(base, Trial(case, seed=7)).worst(CORRECT["query scaled, then rounded"]) < 1
