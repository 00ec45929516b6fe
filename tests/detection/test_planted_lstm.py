"""Each kind of LSTM fault fails a case of the standard plan, and correct variants pass."""

from itertools import permutations

import pytest

from benchmarks.detection import traced_faults
from benchmarks.detection.correct_lstm import CORRECT
from benchmarks.detection.lstm_faults import FAULTS, gates_read_as
from benchmarks.detection.lstm_model import LOOP
from benchmarks.detection.traced_faults import loop

WRONG_ORDERS = ["".join(order) for order in permutations("ifgo")][1:]


def plant(caught, fault, case):
    return caught("lstm", loop, FAULTS[fault].model.function(), case)


@pytest.mark.parametrize("order", WRONG_ORDERS)
def test_a_wrong_gate_order_is_caught_and_named(caught, order):
    found = caught("lstm", loop, LOOP.but(z=gates_read_as(order)).function(), "default")
    reading = f"the gates are read in the order {', '.join(order)}"
    assert found.misreading == f"matches the oracle when {reading}"


@pytest.mark.parametrize(
    ("fault", "case", "reading"),
    [
        ("kernel not transposed", "default", "kernel is reshaped, not transposed"),
        ("bias packed twice", "default", "the bias is added twice"),
        ("h0 and c0 swapped", "default", "h0 and c0 are swapped"),
        ("directions' weights swapped", "stacked-bidi", "the directions' weights are swapped"),
        ("mask read as right padding", "mask-holes", "the mask is read as right padding"),
    ],
)
def test_a_misreading_is_caught_and_named(caught, fault, case, reading):
    assert plant(caught, fault, case).misreading == f"matches the oracle when {reading}"


@pytest.mark.parametrize(
    ("fault", "case", "kind"),
    [
        ("length 0 wraps to the last step", "lengths+zero-length", "values"),
        ("lengths sorted, the batch not", "lengths", "values"),
        ("cotangent of c_n ignored", "default", "gradient"),
        ("backward truncated every 32 steps", "long+slow-forget", "gradient"),
        ("tanh overflows", "large-cell", "not-finite"),
        ("float16 computed in bfloat16", "float16+long+counting", "values"),
        ("reverse starts in the padding", "lengths+reverse", "values"),
        ("reverse flips x but not the mask", "mask-holes+reverse", "values"),
        ("reversed y left in processing order", "reverse", "values"),
        ("directions' outputs swapped", "stacked-bidi", "values"),
        ("states ordered by direction, then layer", "stacked-both", "values"),
        ("inputs cut at H", "wide-input", "values"),
    ],
)
def test_a_fault_in_the_values_is_caught(caught, fault, case, kind):
    assert plant(caught, fault, case).kinds[0] == kind


@pytest.mark.parametrize(
    ("fault", "case", "kind"),
    [
        ("a weak state is taken for no state", "weak-state", "values"),
        ("vmap sums the gradient of shared weights", "vmap-grad", "gradient"),
        ("vmap takes the first lengths", "lengths+vmap-data", "values"),
        ("always takes the scan", "default", "fell-back"),
        ("takes the scan backward", "default", "fell-back"),
    ],
)
def test_a_fault_of_tracing_is_caught(caught, fault, case, kind):
    planted = traced_faults.FAULTS[fault]
    assert caught("lstm", planted.correct, planted.function, case).kinds[0] == kind


@pytest.mark.parametrize("case", ["mask-holes+reverse", "lengths+zero-length", "bfloat16"])
@pytest.mark.parametrize("name", CORRECT)
def test_an_lstm_that_differs_where_the_contract_is_silent_passes(verdict, name, case):
    found = verdict("lstm", CORRECT[name], case)
    assert not found.findings and found.ratio < 1
