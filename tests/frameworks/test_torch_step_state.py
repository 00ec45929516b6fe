"""The kernel check runs a PyTorch step in another process, so its state stays as it was."""

import os
import signal
import sys
import threading
import types

import numpy as np
import pytest
from stateful_steps import ENDINGS, Failure, stateful_step

from pytest_attn_conformance import assert_fused, fused_calls
from pytest_attn_conformance.errors import SetupError
from pytest_attn_conformance.frameworks.torch.inspection.apart import fork

torch = pytest.importorskip("torch")

sdpa = torch.nn.functional.scaled_dot_product_attention
X = torch.randn(1, 2, 8, 16, generator=torch.Generator().manual_seed(0))


def attend(x, dropout=0.0):
    return sdpa(x, x, x, dropout_p=dropout)


def contents(generator):
    return generator.get_state().tolist()


@pytest.mark.parametrize("seed", range(6))
def test_state_is_unchanged_wherever_it_is_kept(seed):
    ending = ENDINGS[seed % 3]
    more = [
        (torch.default_generator, lambda x: torch.rand(1), contents),
        (torch.Generator(), lambda x: torch.rand(1, generator=x), contents),
        (torch.zeros(2).share_memory_(), lambda x: x.add_(1), repr),
        ((n for n in range(99)), next, lambda x: dict(x.gi_frame.f_locals).get("n")),
    ]
    step, state = stateful_step(
        seed,
        ending,
        lambda x: attend(x, 0.1 * (ending == "fails")),
        lambda: torch.ones(2),
        lambda old, out: torch.cat([old.add_(out.sum()), old]),
        more,
    )
    before, outcome = state(), "passes"
    try:
        assert_fused(step, X, backend="flash")
    except (AssertionError, Failure) as error:
        outcome = "raises" if isinstance(error, Failure) else "fails"
    assert (outcome, state()) == (ending, before)


class Trainer:
    model = torch.nn.Linear(16, 16)
    optimiser = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)

    def step(self, x):
        self.optimiser.zero_grad()
        attend(self.model(x)).square().sum().backward()
        self.optimiser.step()


def test_a_model_and_an_optimiser_that_are_class_attributes():
    before = Trainer.model.weight.clone()
    assert "1 layer uses flash, both ways" in str(assert_fused(Trainer().step, X, backend="flash"))
    assert torch.equal(Trainer.model.weight, before) and not Trainer.optimiser.state


@pytest.mark.parametrize("returned", [False, True])
def test_a_decode_step_whose_cache_grows(returned):
    cache = types.SimpleNamespace(k=(empty := X[:, :, :0]))

    def step(x):
        cache.k = torch.cat([cache.k, x], 2)
        return sdpa(x, cache.k, cache.k), cache if returned else None

    assert_fused(step, X, backend="flash", layers=1)
    assert cache.k is empty


def test_open_and_mapped_files_are_left_alone_and_a_saved_one_has_true_values(tmp_path):
    (tmp_path / "text").write_text("ab")
    mapped = np.memmap(tmp_path / "mapped", np.float32, "w+", shape=2)
    with open(tmp_path / "text", "r+b", buffering=0) as file:

        def step(x):
            assert file.read(1) == b"a" and file.write(b"c")
            mapped[:] += 1
            torch.save(out := attend(x), tmp_path / "saved")
            return out

        assert_fused(step, X, backend="flash")
        assert file.read() == b"ab" and not mapped.any()
    assert torch.equal(torch.load(tmp_path / "saved"), attend(X))


def test_a_step_may_use_threads_after_this_process_has():
    threads, large = torch.get_num_threads(), torch.ones(2**17)
    torch.set_num_threads(2)
    try:
        large.exp()
        assert_fused(lambda: (attend(X), large.exp()), backend="flash")
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize(
    ("end", "says"),
    [
        (lambda: sys.exit(0), r"called exit\(0\)"),
        (lambda: os._exit(0), "exit code 0"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "Killed"),
        (lambda: threading.Event().wait(), "waits and does no work"),
    ],
    ids=["exit", "_exit", "killed", "waits"],
)
def test_a_step_that_never_returns_is_an_error(end, says, monkeypatch):
    monkeypatch.setattr(fork, "PATIENCE", 1 if "waits" in says else fork.PATIENCE)
    with pytest.raises(SetupError, match=says):
        fused_calls(lambda x: end(), X)


def test_a_step_that_fails_in_a_fork_beside_a_gpu_goes_to_a_fresh_process(monkeypatch):
    from pytest_attn_conformance.frameworks.torch import machine
    from pytest_attn_conformance.frameworks.torch.inspection import fresh

    monkeypatch.setattr(machine, "attached_platform", lambda: "gpu")
    monkeypatch.setattr(fresh, "run", lambda job, step: job())
    here = os.getpid()
    step = lambda x: attend(x) if os.getpid() == here else 1 / 0  # noqa: E731
    assert "none was altered" in str(assert_fused(step, X, backend="flash"))


class TestWithNoFork:
    """As on a GPU."""

    @pytest.fixture(autouse=True)
    def no_fork(self, monkeypatch):
        monkeypatch.setattr(fork, "AVAILABLE", False)

    def test_a_copy_runs_with_todays_state_and_settings(self, monkeypatch):
        monkeypatch.setattr(Trainer, "model", model := torch.nn.Linear(16, 16))
        monkeypatch.setattr(Trainer, "layers", 2, raising=False)

        def step(x):
            assert torch.is_autocast_enabled("cpu")
            for _ in range(Trainer.layers):
                x = attend(Trainer.model(x))
            x.sum().backward()

        with torch.autocast("cpu"):
            report = str(assert_fused(step, X, backend="flash", layers=2))
        assert "both ways" in report and "none was altered" in report
        assert model.weight.grad is None

    def test_a_step_that_cannot_be_copied_is_told_so(self):
        with pytest.raises(SetupError, match="cannot be copied"):
            fused_calls(lambda x, lock: attend(x), X, threading.Lock())
