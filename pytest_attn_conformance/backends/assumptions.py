"""Check what the models assume of cuDNN against a real GPU, and print a table.

    python -m pytest_attn_conformance.backends.assumptions

Each experiment calls cuDNN through JAX and compares with a formula that is written out here.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from packaging.version import Version

from ..errors import SetupError
from ..frameworks.jax.evidence import resolve
from ..frameworks.jax.machine import attached_platform, cudnn_version
from ..frameworks.jax.private import private
from ..frameworks.jax.simulation.disguise import CUDNN_ATTENTION
from ..frameworks.jax.target_block import target

B, N, H = 2, 4, 16
Experiment = Callable[[], bool]
ASSUMPTIONS: dict[str, Experiment] = {}
_NEEDS_HOPPER = "not tried, since it needs Hopper"
MODELLED_CUDNN = "9.26"
_SINCE = dict.fromkeys(("A row with no key is zero", "A packed sequence that is empty"), "9.25")
"""By the start of an assumption, the cuDNN from which on its sources say that it holds."""
_TOO_OLD = "does not hold, as is known of this older cuDNN"


def _assumes(statement: str) -> Callable[[Experiment], Experiment]:
    return lambda experiment: ASSUMPTIONS.setdefault(statement, experiment)


def _normal(*shape: int, dtype: Any = jnp.bfloat16, seed: int = 0) -> np.ndarray:
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def _qkv(T: int = 8, S: int = 12, K: int = N) -> tuple[Any, Any, Any]:
    return _normal(B, T, N, H), _normal(B, S, K, H, seed=1), _normal(B, S, K, H, seed=2)


def _close(got: Any, want: Any, tolerance: float = 0.03) -> bool:
    pairs = zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True)
    wide = [(np.asarray(a, np.float64), np.asarray(b, np.float64)) for a, b in pairs]
    return all(np.abs(a - b).max() <= tolerance * np.abs(b).max() for a, b in wide)


def _cudnn(*arrays: Any, mask_type: str = "NO_MASK", **options: Any) -> Any:
    kind = private(CUDNN_ATTENTION, "MaskType")[mask_type]
    attention = private(CUDNN_ATTENTION, "dot_product_attention")
    return attention(*map(jnp.asarray, arrays), scale=0.3, mask_type=kind, **options)


def _logits(q: Any, k: Any, bias: Any = 0.0) -> jax.Array:
    k = jnp.repeat(jnp.float32(k), N // k.shape[2], axis=2)
    return jnp.einsum("btnh,bsnh->bnts", jnp.float32(q), k, precision="highest") * 0.3 + bias


def _formula(q: Any, k: Any, v: Any, bias: Any = 0.0, visible: Any = True) -> jax.Array:
    p = jax.nn.softmax(jnp.where(visible, _logits(q, k, jnp.float32(bias)), -1e30))
    v = jnp.repeat(jnp.float32(v), N // v.shape[2], axis=2)
    return jnp.einsum("bnts,bsnh->btnh", p, v, precision="highest")


def _on_dirty_memory(fn: Callable[..., Any], *arrays: Any) -> Any:
    """Fresh memory is often zero, so what cuDNN leaves unwritten would pass for zeros."""
    arrays = jax.device_put(arrays)
    compiled = jax.jit(fn).lower(*arrays).compile()
    ones = [np.full(2**power, 255, np.uint8) for power in range(8, 22)]  # NaN in every format.
    for buffer in jax.block_until_ready([jnp.array(x) for x in ones for _ in range(8)]):
        buffer.delete()
    return compiled(*arrays)


def _gradients(fn: Callable[..., Any], *arrays: Any, **options: Any) -> Any:
    def loss(*arrays: Any) -> jax.Array:
        outs = enumerate(jax.tree.leaves(fn(*arrays, **options)))
        return jnp.stack([(x * _normal(*x.shape, seed=9 + n)).sum() for n, x in outs]).sum()

    return _on_dirty_memory(jax.grad(loss, tuple(range(len(arrays)))), *arrays)


def _raises(call: Callable[[], Any]) -> bool:
    try:
        jax.block_until_ready(call())
    except (RuntimeError, ValueError):
        return True
    return False


def _padded(*qkv: Any, q: Sequence[int], kv: Sequence[int], **options: Any) -> Any:
    lengths = {"q_seqlen": np.array(q, np.int32), "kv_seqlen": np.array(kv, np.int32)}
    return _cudnn(*qkv, mask_type="PADDING", **lengths, **options)


@_assumes("Causal masking is aligned top-left")
def _causal() -> bool:
    visible = np.tri(8, 12, dtype=bool)
    return _close(_cudnn(*_qkv(), mask_type="CAUSAL"), _formula(*_qkv(), visible=visible))


@_assumes("A window has a left edge only")
def _window() -> bool:
    visible = ~np.tri(8, 12, -3, dtype=bool)
    return _close(_cudnn(*_qkv(), sliding_window_length=3), _formula(*_qkv(), visible=visible))


@_assumes("A window with T > S and no lengths is refused")
def _tall_window() -> bool:
    return _raises(lambda: _cudnn(*_qkv(12, 8), sliding_window_length=3))


@_assumes("Query head n uses key head n // (N / K)")
def _groups() -> bool:
    return _close(_gradients(_cudnn, *_qkv(K=2)), _gradients(_formula, *_qkv(K=2)))


@_assumes("The bias is added after the scale")
def _bias() -> bool:
    arrays = *_qkv(), _normal(B, N, 8, 12)
    return _close(_cudnn(*arrays), _formula(*arrays))


@_assumes("A float32 bias is read as float32 from jax 0.8.1 on, and misread before")
def _wide_bias() -> bool:
    arrays = *_qkv(), 1000 + _normal(B, N, 8, 12, dtype=np.float32)
    return _close(_cudnn(*arrays), _formula(*arrays)) == (jax.__version_info__ >= (0, 8, 1))


@_assumes("The gradient of a bias is summed over its broadcast axes")
def _bias_gradient() -> bool:
    # Before 0.8.1, JAX asks cuDNN for the gradient of the first form only.
    forms = [(1, N), (B, 1), (1, 1)][: 3 if jax.__version_info__ >= (0, 8, 1) else 1]
    inputs = [(*_qkv(), _normal(*form, 8, 12)) for form in forms]
    return all(_close(_gradients(_cudnn, *x)[3], _gradients(_formula, *x)[3]) for x in inputs)


@_assumes("The gradient of a float32 bias is garbage")
def _wide_bias_gradient() -> bool:
    arrays = *_qkv(), _normal(1, N, 8, 12, dtype=np.float32)
    return not _close(_gradients(_cudnn, *arrays)[3], _gradients(_formula, *arrays)[3])


@_assumes("The statistics are the natural-log logsumexp")
def _statistics() -> bool:
    want = jax.nn.logsumexp(_logits(*_qkv()[:2]), axis=-1)
    return _close(_cudnn(*_qkv(), return_residual=True)[1], want, 1e-3)


@_assumes("Keys past the length are ignored")
def _padded_keys() -> bool:
    visible = np.arange(12) < np.array([5, 9]).reshape(B, 1, 1, 1)
    return _close(_padded(*_qkv(), q=[8, 8], kv=[5, 9]), _formula(*_qkv(), visible=visible))


@_assumes("Padded rows are zero, in the output and in the gradients")
def _padded_rows() -> bool:
    attention = partial(_padded, q=[3, 8], kv=[5, 12])
    out, (dq, dk, dv) = _on_dirty_memory(attention, *_qkv()), _gradients(attention, *_qkv())
    return not any(x.any() for x in (out[0, 3:], dq[0, 3:], dk[0, 5:], dv[0, 5:]))


@_assumes("The statistic of a padded row is -inf")
def _padded_statistics() -> bool:
    attention = partial(_padded, q=[3, 8], kv=[5, 12], return_residual=True)
    return bool(jnp.isneginf(_on_dirty_memory(attention, *_qkv())[1][0, :, 3:]).all())


@_assumes("A row with no key is zero, and its gradients are finite")
def _empty_rows() -> bool:
    attention = partial(_padded, q=[8, 8], kv=[0, 12])
    finite = all(jnp.isfinite(x).all() for x in _gradients(attention, *_qkv()))
    return finite and not _on_dirty_memory(attention, *_qkv())[0].any()


@_assumes("Very low logits with a bias and 192 keys give finite gradients")
def _low_logits() -> bool:
    arrays = *_qkv(192, 192), np.full((1, N, 192, 192), -120, jnp.bfloat16)
    return all(jnp.isfinite(x).all() for x in _gradients(_cudnn, *arrays))


@_assumes("The backward pass refuses a value dim above 256")
def _wide_values() -> bool:
    return _raises(lambda: _gradients(_cudnn, *_qkv()[:2], _normal(B, 12, N, 512)))


@_assumes("A bias of -inf hides a key")
def _infinite_bias() -> bool:
    bias = np.where(np.tri(8, 12), 0, -np.inf).astype(jnp.bfloat16)[None, None]
    return _close(_cudnn(*_qkv(), bias), _formula(*_qkv(), bias))


_TABLES = np.array([[[4, 0, 2], [5, 2, 1]], [[1, 3, 5], [0, 4, 3]]], np.int32)  # Key, value.


def _paged(L: int, mask_type: str = "NO_MASK") -> tuple[Any, tuple[Any, Any, Any]]:
    """The result for 8 queries on 9 and 11 keys, and the dense operands that it stands for."""
    q, pages = _qkv()[0], [_normal(6, L, 2, H, seed=seed) for seed in (1, 2)]
    lengths = np.array([[8, 8], [9, 11]], np.int32)
    kind = private(CUDNN_ATTENTION, "MaskType")[mask_type]
    attention = partial(private(CUDNN_ATTENTION, "paged_attention"), scale=0.3, mask_type=kind)
    k, v = (x[table].reshape(B, 3 * L, 2, H) for x, table in zip(pages, _TABLES, strict=True))
    return jax.jit(attention)(q, *pages, *lengths, *_TABLES[:, :, None, :, None]), (q, k, v)


@_assumes("Paged key j lies in page table[j // L], and lengths count under any mask type")
def _pages() -> bool:
    got, dense = _paged(4)
    visible = np.arange(12) < np.array([9, 11]).reshape(B, 1, 1, 1)
    return _close(got, _formula(*dense, visible=visible))


@_assumes("A paged call's causal mask is aligned top-left too")
def _paged_causal() -> bool:
    got, dense = _paged(4, "PADDING_CAUSAL")
    return _close(got, _formula(*dense, visible=np.tri(8, 12, dtype=bool)))


@_assumes("A page size that is no power of two is refused")
def _odd_pages() -> bool:
    return _raises(lambda: _paged(6))


def _packed(*qkv: Any, q: Sequence[int], kv: Sequence[int], **options: Any) -> Any:
    """One example, whose sequences have these lengths and follow each other."""
    for side, lengths in (("q", q), ("kv", kv)):
        options[f"{side}_seqlen"] = np.array([lengths], np.int32)
        options.setdefault(f"{side}_offsets", np.cumsum([[0, *lengths]], 1, np.int32))
    return _cudnn(*qkv, **options)


def _one_example() -> list[np.ndarray]:
    return [x[:1] for x in _qkv()]


@_assumes("Each packed sequence is attended alone, and its positions count from its first row")
def _sequences() -> bool:
    visible = np.zeros((8, 12), bool)
    visible[:3, :5], visible[3:, 5:] = np.tri(3, 5), np.tri(5, 7)
    got = _gradients(_packed, *_one_example(), q=[3, 5], kv=[5, 7], mask_type="CAUSAL")
    return _close(got, _gradients(_formula, *_one_example(), visible=visible))


@_assumes("A packed sequence that is empty on one side gives zeros on the other")
def _empty_sequences() -> bool:
    attention = partial(_packed, q=[3, 0, 5], kv=[0, 4, 8])

    def both_ways(*qkv: Any) -> Any:
        out, backward = jax.vjp(attention, *qkv)
        return out, *backward(jnp.ones_like(out))

    out, dq, dk, dv = map(np.asarray, _on_dirty_memory(both_ways, *_one_example()))
    return not any(x.any() for x in (out[0, :3], dq[0, :3], dk[0, :4], dv[0, :4]))


@_assumes("The statistics of each packed sequence begin a row of their own")
def _packed_statistics() -> bool:
    q, k, v = _one_example()
    _, stats = jax.jit(partial(_packed, q=[3, 5], kv=[5, 7], return_residual=True))(q, k, v)
    return _close(stats[1:, :, :5], jax.nn.logsumexp(_logits(q[:, 3:], k[:, 5:]), axis=-1), 1e-3)


@_assumes("A packed value and output use the offsets of the key and the query, in elements")
def _shared_offsets() -> bool:
    (q, k, _), v = _one_example(), _normal(1, 12, N, 2 * H)
    starts = np.array([[[0, 4, 8]], [[0, 6, 12]]], np.int32)
    attention = partial(_packed, q=[2, 2], kv=[3, 3], q_offsets=starts[0], kv_offsets=starts[1])
    out = jax.jit(attention)(q, k, v)
    # Their rows are twice as wide, so the same offset is half as many rows.
    return _close(out[:, 2:4], _formula(q[:, 4:6], k[:, 6:9], v[:, 3:6]))


_SIZES = (3, 5, 2)  # Input size, hidden size and layers; both directions.


def _rnn() -> Any:
    return private("jax.experimental.rnn")


def _lstm_inputs() -> list[np.ndarray]:
    shapes = (3, 6, 3), (4, 3, 5), (4, 3, 5), (_rnn().get_num_params_in_lstm(*_SIZES, True),)
    return [_normal(*shape, dtype=np.float32, seed=n) / 2 for n, shape in enumerate(shapes)]


def _lstm(*arrays: Any, lengths: Sequence[int]) -> Any:
    return _rnn().lstm(*arrays, np.array(lengths, np.int32), *_SIZES, 0.0, True, "highest")


def _lstm_formula(*arrays: Any, lengths: Sequence[int]) -> Any:
    x, h0, c0, flat = arrays
    weights = _rnn().unpack_lstm_weights(flat, *_SIZES, True)
    return _rnn().lstm_ref(x, h0, c0, *weights, np.array(lengths, np.int32), *_SIZES, 0.0, True)


def _lstm_agrees(lengths: Sequence[int]) -> bool:
    got, want = (
        (_on_dirty_memory(fn, *_lstm_inputs()), _gradients(fn, *_lstm_inputs()))
        for fn in (partial(_lstm, lengths=lengths), partial(_lstm_formula, lengths=lengths))
    )
    return _close(got, want, 0.01)


@_assumes("LSTM weights are all matrices, then all biases, with gates i, f, g, o")
def _layout() -> bool:
    return _lstm_agrees([6, 6, 6])


@_assumes("LSTM steps past the length give zero and leave the state, in both directions")
def _lstm_padding() -> bool:
    return _lstm_agrees([2, 6, 1])


# These come last, since a failure inside cuDNN can leave the GPU unusable for this process.
@_assumes("LSTM forward returns the initial state for one sequence of length 0")
def _one_empty_sequence() -> bool:
    _, h0, c0, _ = inputs = _lstm_inputs()
    _, h, c = _lstm(*inputs, lengths=[6, 0, 2])
    return _close((h[:, 1], c[:, 1]), (h0[:, 1], c0[:, 1]), 1e-6)


@_assumes("LSTM backward fails if any length is 0")
def _empty_backward() -> bool:
    return _raises(lambda: _gradients(_lstm, *_lstm_inputs(), lengths=[6, 0, 2]))


@_assumes("LSTM forward fails if all lengths are 0")
def _empty_forward() -> bool:
    return _raises(lambda: _lstm(*_lstm_inputs(), lengths=[0, 0, 0]))


def outcome(statement: str, cudnn: str = MODELLED_CUDNN) -> str:
    since = next((x for start, x in _SINCE.items() if statement.startswith(start)), "0")
    try:
        if ASSUMPTIONS[statement]():
            return "holds"
        return _TOO_OLD if Version(cudnn) < Version(since) else "DOES NOT HOLD"
    except Exception as error:  # One experiment must not hide the others.
        if isinstance(error, NotImplementedError) and "Packed layout requires" in str(error):
            return _NEEDS_HOPPER
        return f"RAISED {type(error).__name__}: {str(error).partition(chr(10))[0][:100]}"


def main(argv: Sequence[str] | None = None) -> int:
    """Exits with 0 if all hold, 1 if not, and 2 if there is no GPU."""
    parser = argparse.ArgumentParser(description="Check the models of cuDNN against a GPU.")
    parser.add_argument("--model", action="store_true", help="run on the model, not on a GPU")
    on_model = parser.parse_args(argv).model
    try:
        if on_model and attached_platform() == "gpu":
            raise SetupError("--model needs JAX_PLATFORMS=cpu on a machine with a GPU")
        subject = "the model itself, which says nothing about hardware"
        if not on_model:
            subject = resolve("cudnn", None, "device").description
    except SetupError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    cudnn = cudnn_version() or MODELLED_CUDNN
    print(f"Assumptions about cuDNN {MODELLED_CUDNN}, checked on {subject}\n")
    width, outcomes = max(map(len, ASSUMPTIONS)), []
    with target("h100"):
        for statement in ASSUMPTIONS:
            outcomes.append(outcome(statement, cudnn))
            print(f"{statement:<{width}}  {outcomes[-1]}", flush=True)
    print(f"\n{outcomes.count('holds')} of {len(outcomes)} hold")
    return 0 if set(outcomes) <= {"holds", _NEEDS_HOPPER, _TOO_OLD} else 1


if __name__ == "__main__":
    sys.exit(main())
