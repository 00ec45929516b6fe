"""The comparison that `.ci/device` writes, on made-up reports. Nothing here ran on hardware."""

import json

import pytest

from benchmarks.device_comparison import compare

PASSED = {"outcome": "passed", "kinds": [], "fused": True, "ratio": 0.2, "message": ""}


def compared(folder, device, simulated, data="ordinary", complete=True):
    for name, changes in (("device", device), ("simulated", simulated)):
        case = {"suite": "attention[cudnn]", "case": "core[x]", "values": {"data": data}, **PASSED}
        cases = [] if changes is None else [case | changes]
        suite = {"evidence_description": f"the {name} side", "cases": cases}
        (folder / name).write_text(json.dumps({"complete": complete, "suites": [suite]}))
    return compare(folder / "device", folder / "simulated")[:2]


@pytest.mark.parametrize(
    "device",
    [{"outcome": "failed", "kinds": ["values"]}, {"fused": None}, None],
    ids=["outcome", "kernel", "missing"],
)
def test_another_ending_is_a_difference_and_another_error_is_not(tmp_path, device):
    assert compared(tmp_path, device, {})[1] == ["attention[cudnn]::core[x]"]
    page, different = compared(tmp_path, {"ratio": 0.7}, {})
    assert not different and "| passed, fused | 0.7 | passed, fused | 0.2 |" in page


def test_the_memory_case_must_pass_on_the_device(tmp_path):
    unsupported = {"outcome": "unsupported"}
    assert not compared(tmp_path, {}, unsupported, "memory")[1]
    assert compared(tmp_path, {"outcome": "failed"}, unsupported, "memory")[1]


def test_only_a_sharded_case_may_go_unrun_on_the_device(tmp_path):
    sharded, unsupported = {"case": "transforms[sharded-batch]"}, {"outcome": "unsupported"}
    page, different = compared(tmp_path, sharded | unsupported, sharded)
    assert not different and "1 did not run for lack of a second GPU" in page
    assert compared(tmp_path, unsupported, {})[1]


def test_a_run_that_met_its_time_limit_is_compared_as_far_as_it_got(tmp_path):
    page, different = compared(tmp_path, None, {}, complete=False)
    assert not different and "only the cases that both reached" in page
    assert compared(tmp_path, {"fused": False}, {}, complete=False)[1]
