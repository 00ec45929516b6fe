"""Each kind of attention fault fails a case of the standard plan, for the right reason."""

import pytest

from benchmarks.detection import traced_faults
from benchmarks.detection.attention_faults import FAULTS
from benchmarks.detection.traced_faults import flash

EVERYTHING = "scale-custom+bias-full+mask-full+causal+q-lengths+kv-lengths+window-both+residual+gqa"


def plant(caught, fault, case):
    return caught("attention", flash, FAULTS[fault].model.function(), case)


@pytest.mark.parametrize(
    ("fault", "case", "kind"),
    [
        ("window ignored when alone", "window-both", "values"),
        ("mask displaces bias", "bias-full+mask-full", "values"),
        (
            "causal with lengths drops the window",
            "causal+q-lengths+kv-lengths+window-both",
            "values",
        ),
        ("grouped causal drops the scale", EVERYTHING, "values"),
        ("value heads tiled", "gqa", "values"),
        ("rows past S are zero", "tall", "values"),
        ("batch of one squeezed", "batch-of-one", "shape"),
        ("an empty first block gives NaN", "float16+square-blocks+window-both", "not-finite"),
        ("tail padding overflows backward", "low-logits", "not-finite"),
        (
            "a length on a block edge loses its block",
            "square-blocks+q-lengths+kv-lengths+block-lengths",
            "values",
        ),
        (
            "a tile that the mask fills skips causal",
            "square-192+mask-full+causal+tiled-mask",
            "values",
        ),
        (
            "window skips a block that it touches by one key",
            "square-over-block+window-large-edge",
            "values",
        ),
        ("no maximum subtracted", "high-logits", "not-finite"),
        ("hidden keys get -1e4", "mask-full+causal+low-logits-extreme", "values"),
        ("scale 0 means the default", "scale-zero", "values"),
        ("an empty row is NaN backward", "mask-full+empty-row", "not-finite"),
        (
            "only rows that the mask empties are guarded",
            "mask-full+causal+emptied-row",
            "not-finite",
        ),
        ("length 0 divides by zero", "kv-lengths+zero-length", "not-finite"),
        ("dbias summed over the batch", "bias-full", "gradient"),
        ("softcap has no slope", "softcap", "gradient"),
        ("training forward drops the mask", "mask-full", "values"),
        ("output summed in half precision", "bfloat16+wide-long+same-sign", "values"),
        ("result left in float32", "bfloat16", "dtype"),
        ("unbatched input gains a batch axis", "unbatched", "shape"),
    ],
)
def test_a_fault_in_the_values_is_caught(caught, fault, case, kind):
    assert plant(caught, fault, case).kinds[0] == kind


@pytest.mark.parametrize(
    ("fault", "case", "kind"),
    [
        ("a weak value gives zeros", "weak-all", "values"),
        ("weak and strong operands do not mix", "weak-query", "raised"),
        ("vmap needs every operand mapped", "vmap-query", "raised"),
        ("vmap only on axis 0", "vmap-axis-1", "raised"),
        ("vmap only once", "vmap-nested", "raised"),
        ("vmap sums the gradient of a shared bias", "bias-shared+vmap-grad", "gradient"),
        ("shards keep their own dbias", "bias-shared+sharded-batch", "gradient"),
        ("leaves cuDNN for a mask", "mask-full", "fell-back"),
        ("leaves cuDNN backward", "default", "fell-back"),
        ("calls cuDNN and discards the result", "default", "fell-back"),
    ],
)
def test_a_fault_of_tracing_is_caught(caught, fault, case, kind):
    planted = traced_faults.FAULTS[fault]
    assert caught("attention", planted.correct, planted.function, case).kinds[0] == kind


@pytest.mark.parametrize(
    ("fault", "case", "text"),
    [
        ("rate a fifth too low", "dropout", "want 31.2%"),
        ("no rescale", "dropout", "output differs"),
        ("another mask backward", "dropout", "dquery differs"),
        ("mask shared over heads", "dropout", "that of the next head in 100%"),
        ("dropout key ignored", "dropout", "that of another key in 100%"),
        ("mask repeats in every key block", "square-blocks+dropout", "next block of keys in 100%"),
    ],
)
def test_a_dropout_fault_is_caught(caught, fault, case, text):
    assert text in plant(caught, fault, case).findings[0].text


@pytest.mark.parametrize(
    ("fault", "case", "reading"),
    [
        ("scale ignored", "scale-custom", "scale is ignored"),
        ("default scale is 1", "default", "the logits are not scaled"),
        ("causal aligned bottom-right", "causal", "causal is aligned bottom-right"),
        ("window excludes its left edge", "window-both", "the window is one short on the left"),
        ("window has no right edge", "window-left", "the window has no right edge"),
        ("bias scaled", "bias-full", "the bias is scaled too"),
        ("float32 bias rounded", "bfloat16+bias-float32", "the bias is rounded to the input dtype"),
        ("key heads tiled", "gqa", "key heads are tiled (n % K), not repeated"),
        ("first example's mask", "mask-full", "every example gets the first one's mask"),
        ("key length is inclusive", "kv-lengths", "key_value_seq_lengths is one too long"),
        ("softcap after the bias", "bias-full+softcap", "the softcap comes after the bias"),
    ],
)
def test_the_diagnosis_names_a_misreading(caught, fault, case, reading):
    assert plant(caught, fault, case).misreading == f"matches the oracle when {reading}"


def test_the_diagnosis_names_a_gradient_that_is_off_by_a_factor(caught):
    found = plant(caught, "dkey is 1% short", "default")
    assert found.misreading == "dkey is 1.01 times too small"


@pytest.mark.parametrize(
    ("fault", "case"),
    [
        ("value heads tiled", "gqa"),
        ("bias misses the base-2 factor", "bias-full"),
        ("delta left out", "default"),
    ],
)
def test_the_diagnosis_is_silent_on_a_fault_that_only_resembles_a_misreading(caught, fault, case):
    found = plant(caught, fault, case)
    assert found.findings and found.misreading is None
