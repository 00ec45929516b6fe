import jax
import numpy as np
import pytest
from cases import Cases

from pytest_attn_conformance import attention_impl
from pytest_attn_conformance.core.settings import Settings
from pytest_attn_conformance.frameworks.jax import cache
from pytest_attn_conformance.library.start import checker_for, operator_named, suite_for

pytestmark = pytest.mark.jax_version


def kinds(function, folder, *names):
    """What is wrong in these cases, as a new run finds it."""
    built = suite_for(operator_named("attention"), "mine", function, Settings())
    checker, cases = (
        checker_for(built, Settings(diagnose=False, cache=folder)),
        Cases(built),
    )
    return [kind for name in names or ["default"] for kind in checker.verdict(cases[name]).kinds]


def scaled_by(factor):
    return lambda q, k, v: jax.nn.dot_product_attention(q, k, v) * factor


def test_a_second_run_compiles_nothing_and_a_changed_constant_is_seen(tmp_path, compiles):
    names = ("default", "high-logits", "sharded-batch")
    assert kinds(scaled_by(1.0), tmp_path, *names) == []
    assert len(compiles) == 2  # The first two differ only in values, and share a program.
    assert kinds(scaled_by(1.0), tmp_path, *names) == []
    assert len(compiles) == 2
    assert "values" in kinds(scaled_by(1.01), tmp_path)


@pytest.mark.parametrize("as_array", [np.asarray, jax.numpy.asarray], ids=["numpy", "jax"])
def test_a_change_in_a_large_closed_over_array_is_seen(tmp_path, compiles, as_array):
    right, wrong = np.ones((2, 4, 10, 6, 32), "float32")
    right[0, 0, 0, 0] = wrong[0, 0, 0, 0] = 1 + 2**-23  # Or it could be stored as one number.
    wrong[1] = 2.0
    for _ in range(2):
        assert kinds(scaled_by(as_array(right)), tmp_path) == []
        assert "values" in kinds(scaled_by(as_array(wrong)), tmp_path)
    assert len(compiles) == 2


def test_programs_that_differ_only_in_which_argument_they_drop_have_their_own_entries(tmp_path):
    def of(operand):
        @jax.custom_vjp
        def function(q, k, v):
            return (k, v)[operand][:, : q.shape[1]]

        function.defvjp(lambda *a: (function(*a), None), lambda _, g: (None, None, None))
        return lambda q, k, v: function(q, k, v)

    kinds(of(0), tmp_path)
    kinds(of(1), tmp_path)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_program_that_calls_python_is_never_cached(tmp_path):
    factor = 1.0

    def function(q, k, v):
        scalar = jax.ShapeDtypeStruct((), "float32")
        return scaled_by(jax.pure_callback(lambda: scalar.dtype.type(factor), scalar))(q, k, v)

    assert kinds(function, tmp_path) == []
    assert not list(tmp_path.iterdir())


def test_a_cached_kernel_is_still_checked(tmp_path, compiles):
    @attention_impl(backend="cudnn", dtypes=["bfloat16"], seq_multiple=2)
    def fused(q, k, v):
        return jax.nn.dot_product_attention(q, k, v, implementation="cudnn")

    assert kinds(fused, tmp_path) == kinds(fused, tmp_path) == []
    assert len(compiles) == 1


def test_a_host_with_jaxs_own_cache_gets_no_entry(tmp_path):
    """Stored again, what JAX loads from there lacks its code, and the next run would raise."""
    lowered = jax.jit(abs).lower(1.0)
    assert cache.entry(tmp_path, lowered, lowered.as_text(), "")
    jax.config.update("jax_compilation_cache_dir", str(tmp_path / "jax"))
    try:
        assert cache.entry(tmp_path, lowered, lowered.as_text(), "") is None
    finally:
        jax.config.update("jax_compilation_cache_dir", None)


def test_a_corrupt_entry_is_rebuilt(tmp_path, compiles):
    assert kinds(scaled_by(1.0), tmp_path) == []
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:-200] + bytes(200))
    assert kinds(scaled_by(1.0), tmp_path) == kinds(scaled_by(1.0), tmp_path) == []
    assert len(compiles) == 2


def test_pruning_keeps_the_folder_under_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", 25)
    for name in "abcd":
        (tmp_path / name).write_bytes(bytes(10))
    cache.prune(tmp_path)
    assert len(list(tmp_path.iterdir())) == 2


def test_the_cache_is_in_pytests_folder_unless_turned_off(host):
    host.use_jax()
    folder = host.path / ".pytest_cache/d/attn-conformance"
    host.suite("right", "-k", "default", "--attn-no-cache")
    assert not folder.exists()
    host.suite("right", "-k", "default")
    assert len(list(folder.iterdir())) == 1
