"""A write beside any buffer that an eager function is given. The faults are model-written."""

import ctypes

import numpy as np
import pytest

from pytest_attn_conformance import attention_impl


def attend(q, k, v):
    q, k, v = (np.asarray(x.tolist()) for x in (q, k, v))
    weights = np.exp(np.einsum("btnh,bsnh->bnts", q, k) * q.shape[-1] ** -0.5)
    return np.einsum("bnts,bsnh->btnh", weights / weights.sum(-1, keepdims=True), v).astype("f4")


def address(x, element):
    """Once a Triton kernel exists in the process, planning makes a call in bfloat16 too."""
    return (x.data_ptr() if hasattr(x, "data_ptr") else x.ctypes.data) + x.itemsize * element


@pytest.mark.parametrize("framework", ["numpy", "torch"])
@pytest.mark.parametrize(
    ("target", "element", "says"),
    [
        ("out", lambda size: size - 1, ""),
        ("out", lambda size: size, "past the end of out"),
        ("out", lambda size: -1, "before the start of out"),
        ("k", lambda size: size + 1000, "past the end of key"),
    ],
    ids=["inside", "end", "start", "input"],
)
def test_a_write_through_a_pointer_is_seen(checked, framework, target, element, says):
    library = pytest.importorskip(framework)

    @attention_impl(framework=framework, gradients=False)
    def function(q, k, v, out):
        # What it writes is the NaN that lies beside the query, as a loop that runs too far would.
        x = {"out": out, "k": k}[target]
        ctypes.memmove(address(x, element(np.prod(x.shape).item())), address(q, -1), x.itemsize)
        out[...] = library.asarray(attend(q, k, v))

    result = checked(function, target="cpu", input="ordinary")["default"]
    assert result.kinds == ["out-of-bounds"] * bool(says) and says in result.message


def test_vllms_table_holds_whole_tiles_as_its_engines_does(checked):
    rooms = set()

    def unified(q, k, v, out, cu_seqlens_q, seqused_k, block_table):
        rooms.add(block_table.shape[1] * k.shape[1] % 128)

    suite = checked(unified, framework="numpy", input="ordinary")
    suite["default"], suite["page-48"]
    assert rooms == {0}


def test_a_write_beside_the_cotangent_is_seen_and_no_tensor_shows_its_bands(checked):
    torch = pytest.importorskip("torch")

    def overrun(cotangent):
        ctypes.memset(address(cotangent, -1), 0, 4)

    @attention_impl(framework="torch", layout="BNTH")
    def function(q, k, v):
        assert (q.storage_offset(), q.untyped_storage().nbytes()) == (0, q.nbytes)
        output = torch.nn.functional.scaled_dot_product_attention(q, k, v)
        if output.requires_grad:
            output.register_hook(overrun)
        return output

    result = checked(function, target="cpu", input="ordinary")["default"]
    assert result.message == "the backward pass writes before the start of the cotangent of output"
