"""The kernel check leaves a JAX step's state as it was, wherever that is kept."""

import functools
import itertools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from stateful_steps import ENDINGS, Failure, stateful_step

from pytest_attn_conformance import assert_fused, uses_cudnn_backend
from pytest_attn_conformance.errors import SetupError

pytestmark = pytest.mark.jax_version

X = np.random.default_rng(0).normal(size=(2, 8, 2, 16)).astype(jnp.bfloat16)


def attend(x, how="cudnn"):
    return jax.nn.dot_product_attention(x, x, x, implementation=how)


@pytest.mark.parametrize("seed", range(6))
def test_state_is_unchanged_wherever_it_is_kept(seed):
    ending = ENDINGS[seed % 3]
    work = functools.partial(attend, how="xla" if ending == "fails" else "cudnn")
    step, state = stateful_step(seed, ending, work, lambda: jnp.ones(2), lambda old, new: new)
    before, outcome = state(), "passes"
    try:
        assert_fused(step, X)
    except (AssertionError, Failure) as error:
        outcome = "raises" if isinstance(error, Failure) else "fails"
    assert (outcome, state()) == (ending, before)


def test_a_result_that_is_left_only_in_a_global_or_a_class_counts():
    names = {"attend": attend, "Cache": type("Cache", (), {})}
    exec("def a(x):\n global last; last = attend(x)\ndef b(x): Cache.last = attend(x)", names)
    assert uses_cudnn_backend(names["a"], X) and uses_cudnn_backend(jax.jit(names["b"]), X) is False
    assert uses_cudnn_backend(names["b"], X)
    assert "last" not in names and not hasattr(names["Cache"], "last")


def test_a_generator_is_never_advanced():
    batches = (X for _ in "a")
    for fn, *args in (
        [lambda: attend(next(batches))],
        [lambda source: attend(next(source)), batches],
        [functools.partial(lambda source: attend(next(source)), batches)],
    ):
        with pytest.raises(SetupError, match="Pass the batch or the key itself"):
            assert_fused(fn, *args)
    assert uses_cudnn_backend(lambda x, unused: attend(x), X, batches)
    assert len(list(batches)) == 1


def test_a_cached_function_keeps_no_tracer():
    table = functools.cache(lambda n: jnp.arange(n, dtype=X.dtype) / n)
    assert uses_cudnn_backend(lambda x: attend(x * table(16)), X)
    assert table(16)[1] == 1 / 16


def test_what_callbacks_write_is_undone():
    log, counter = [], itertools.count()

    def step(x):
        jax.debug.callback(lambda out: log.append((next(counter), out)), out := attend(x))
        return out

    assert uses_cudnn_backend(step, X)
    assert log == [] and next(counter) == 0


def test_what_a_module_registers_when_the_step_imports_it_stays(tmp_path, monkeypatch):
    (tmp_path / "late.py").write_text("import sys\nsys.modules['early'].KNOWN['f'] = lambda: 0")
    (tmp_path / "early.py").write_text("KNOWN = {}\ndef find():\n import late\n return KNOWN['f']")
    monkeypatch.syspath_prepend(tmp_path)
    import early

    try:
        assert uses_cudnn_backend(lambda x: attend(x) + early.find()(), X)
        assert early.find()() == 0
    finally:
        del sys.modules["early"], sys.modules["late"]
