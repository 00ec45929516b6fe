"""xdist, remote workers and pytest-split."""

import socket
import subprocess
import sys

import pytest

SERVER = """
import sys
from execnet.gateway_base import get_execmodel
from execnet.script import socketserver
socketserver.execmodel = get_execmodel("thread")
listening = socketserver.bind_and_listen(("127.0.0.1", int(sys.argv[1])), socketserver.execmodel)
print("ready", flush=True)
socketserver.startserver(listening, loop=False)
"""


def without_timings(report):
    for suite in report["suites"]:
        for case in suite["cases"]:
            del case["seconds"]
    return report


def test_serial_local_and_socket_workers_give_the_same_report(host):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = subprocess.Popen(
        [sys.executable, "-c", SERVER, str(port)], stdout=subprocess.PIPE, text=True
    )
    try:
        assert any("ready" in line for line in server.stdout)
        ways = {
            "serial": [],
            "local": ["-n", "2"],
            "socket": ["-d", f"--tx=socket=127.0.0.1:{port}"],
        }
        for name, args in ways.items():
            result = host.suite("never_causal", f"--attn-report={name}.json", *args)
            result.assert_outcomes(passed=3, failed=2)
            assert sum("5 cases planned; evidence: CPU" in line for line in result.outlines) == 1
            assert sum("= attn-conformance:" in line for line in result.outlines) == 1
    finally:
        server.kill()
        server.communicate()
    serial, *others = (without_timings(host.report(f"{name}.json")) for name in ways)
    assert serial["complete"] and serial["suites"][0]["causes"]
    assert others == [serial, serial]


@pytest.mark.parametrize(
    ("name", "message"), [("crashes", "crashed: "), ("hangs", "hung: stopped")]
)
def test_a_crash_or_a_hang_costs_one_named_case(host, name, message):
    result = host.suite(name, "-n", "1", "--attn-timeout=6", "--attn-report=report.json")
    result.assert_outcomes(passed=2, failed=1)
    report = host.report()
    assert report["complete"]
    (cause,) = report["suites"][0]["causes"]
    assert cause["cause"].startswith(message) and cause["cases"] == ["masks[causal]"]


@pytest.mark.parametrize("way", ["flag", "marker"])
def test_under_pytest_timeout_a_hang_costs_its_own_case_without_workers(host, way):
    pytest.importorskip("pytest_timeout")
    host.add_kernels(
        """
@tiny
def hangs_too(q, k, v, *, is_causal=False, scale=None):
    time.sleep(600 * is_causal)
    return attend(q, k, v, is_causal, scale)
"""
    )
    if way == "marker":
        host.pytester.makeconftest(
            "import pytest\ndef pytest_itemcollected(item): item.add_marker(pytest.mark.timeout(5))"
        )
    flags = ["--timeout=5"] * (way == "flag")
    host.suite(
        "hangs_too", "--attn-level=smoke", "-k", "default or custom", *flags
    ).assert_outcomes(passed=2, failed=1)


def test_workers_do_not_preallocate_a_shared_gpu(host, monkeypatch):
    host.use_jax()
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    host.add_kernels(
        "jax.devices()  # Starts the backend on import.\n"
        "assert os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'] == 'false'"
    )
    host.suite("right", "-n", "1", "-k", "default").assert_outcomes(passed=1)


def test_pytest_split_shares_the_cases_out(host):
    pytest.importorskip("pytest_split")
    for job in "12":
        assert (
            host.suite("right", "--splits=2", f"--group={job}", f"--attn-report={job}.json").ret
            == 0
        )
    first, second = host.outcomes("1.json"), host.outcomes("2.json")
    assert first and second and len(first) + len(second) == len(first | second) == 3


def test_a_share_that_holds_only_an_unsupported_case_warns(host):
    pytest.importorskip("pytest_split")
    result = host.suite("refuses_causal", "--splits=3", "--group=2")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["*1 unsupported: *", "*WARNING: no case passed in this part*"])
