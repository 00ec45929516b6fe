import sys

MODULE = """
from absl.testing import absltest
from pytest_attn_conformance import conformance_test_case

Conformance = conformance_test_case("kernels:{}")

if __name__ == "__main__":
    absltest.main()
"""


def run(host, name):
    return host.pytester.run(sys.executable, host.pytester.makepyfile(mine=MODULE.format(name)))


def test_bazels_shards_split_the_cases_and_a_fault_fails_its_shard(host, monkeypatch):
    monkeypatch.setenv("TEST_TOTAL_SHARDS", "2")
    monkeypatch.setenv("TEST_SHARD_STATUS_FILE", str(host.path / "sharded"))
    results = []
    for index in "01":
        monkeypatch.setenv("TEST_SHARD_INDEX", index)
        results.append(run(host, "raises_markup"))
    assert (host.path / "sharded").exists()
    assert sorted(result.ret for result in results) == [0, 1]
    ran = [
        line.split()[1] for result in results for line in result.errlines if line.startswith("Ran ")
    ]
    assert sorted(ran) == ["1", "2"]
    assert any("::masks[causal]" in result.stderr.str() for result in results)


def test_a_class_that_executed_no_case_fails(host):
    result = run(host, "refuses_all")
    assert result.ret == 1
    result.stderr.fnmatch_lines(["*executed no case"])
