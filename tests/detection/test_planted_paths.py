"""Each case for another path of a kernel, and a fault that it reveals."""

import pytest

from benchmarks.detection.written import MODELLED

DECODE = "wide-decode-long+kv-lengths+residual+gqa-many"
EQUAL = "square-equal+head-dim-128+scale-negative+bias-3d+mask-per-example+peaked-logits"
OPPOSED = "square-blocks+bias-full+window-right+opposed-bias"
REVEALING = {
    "attention": {
        "idle splits merge with logsumexp 0": DECODE,
        "splits merged by half-precision logsumexps": "bfloat16+wide-decode-long+high-logits",
        "decode multiplies q and k in float16": "float16+wide-decode-long+overflow",
        "draft tokens see each other": "wide-few+causal+bottom-right",
        "a single key's weight is 1 despite the sink": "tall-one-key+residual+sinks",
        "lone tail row sees past the diagonal": "wide-over-block+head-dim-256+causal+mqa",
        "a three-axis bias is per example when it fits": EQUAL,
        "tiles with a faint bias are skipped": OPPOSED,
        "per-example mask indexed by key head": "bfloat16+tall-long+bias-keys+gqa+same-sign",
        "a recurring id starts a new segment": "bfloat16+square+scattered-ids+segments",
        "square calls reuse the query ids": "bfloat16+square+crossed-ids+segments",
        "negative offset clamped": "causal+query-offset-negative",
        "dropout threshold floored to a byte": "bfloat16+square-blocks+dropout-rare",
        "dropout seeded with example plus head": "square-blocks+dropout",
    },
    "lstm": {
        "only 128 hidden units computed": "hidden-over-block",
        "dx overwrites dy in middle layers": "stacked-both-three",
        "single-step inference skips the mask": "one-step+lengths+zero-length",
        "padding blended out after an overflow": "float16+lengths+huge-padding",
    },
}
CORRECT = {operator: model.function() for operator, (model, _) in MODELLED.items()}


@pytest.mark.parametrize(
    ("operator", "fault"),
    [(operator, name) for operator in REVEALING for name in REVEALING[operator]],
)
def test_it_is_caught(caught, operator, fault):
    faulty = MODELLED[operator][1][fault].model.function()
    verdict = caught(operator, CORRECT[operator], faulty, REVEALING[operator][fault])
    assert verdict.kinds and "raised" not in verdict.kinds


def test_a_call_that_is_aligned_bottom_right_is_not_blamed_for_it(caught):
    fault = "draft tokens see each other"
    faulty = MODELLED["attention"][1][fault].model.function()
    verdict = caught("attention", CORRECT["attention"], faulty, REVEALING["attention"][fault])
    assert verdict.misreading == "matches the oracle when is_causal is ignored"
