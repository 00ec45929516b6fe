"""What real kernels differ in: the failure names it, and the line that it gives makes it pass."""

import re

import numpy as np
import pytest
from pytest_attn_conformance.implementations import paged_reference

from pytest_attn_conformance import attention_impl, check, paged_attention_impl


def attend(q, k, v, seen=True, sinks=None):
    """The output, and the residual with and without the sink."""
    logits = np.where(seen, np.einsum("btnh,bsnh->bnts", q, k) * q.shape[-1] ** -0.5, -1e30)
    keys = np.logaddexp.reduce(logits, -1)
    whole = keys if sinks is None else np.logaddexp(keys, sinks[:, None])
    output = np.einsum("bnts,bsnh->btnh", np.exp(logits - whole[..., None]), v)
    return output, whole.swapaxes(1, 2), keys.swapaxes(1, 2)


def with_residual(change):
    def kernel(q, k, v, sinks=None, return_residual=False):
        output, *residuals = attend(q, k, v, sinks=sinks)
        return (output, change(*residuals)) if return_residual else output

    return kernel


def behind(q, k):
    return np.arange(q.shape[1])[:, None] - np.arange(k.shape[1])


def mask_wins(q, k, v, mask=None, is_causal=False):
    return attend(q, k, v, (behind(q, k) >= 0) | (not is_causal) if mask is None else mask)[0]


def not_both(q, k, v, mask=None, is_causal=False):
    if is_causal and mask is not None:
        raise ValueError("give one of them")
    return mask_wins(q, k, v, mask, is_causal)


def left_only(right):
    def kernel(q, k, v, is_causal=False, local_window_size=None):
        seen = (behind(q, k) >= 0) | (not is_causal)
        if local_window_size is not None:
            left, given = np.broadcast_to(local_window_size, 2)
            assert right is not None or not given, "no window to the right"
            seen = seen & (behind(q, k) <= left) & (-behind(q, k) <= (right or 0))
        return attend(q, k, v, seen)[0]

    return kernel


def returns_heads_last(q, k, v):
    return attend(*(x.swapaxes(1, 2) for x in (q, k, v)))[0]


def heads_first(q, k, v):
    return returns_heads_last(q, k, v).swapaxes(1, 2)


DIFFERENCES = {
    "base 2": (with_residual(lambda r, _: r * np.float32(np.log2(np.e))), "residual", "in base 2"),
    "layout": (with_residual(lambda r, _: r.swapaxes(1, 2)), "residual", "axes are swapped"),
    "no sink": (with_residual(lambda _, r: r), "residual+sinks", "leaves the sink out"),
    "mask wins": (mask_wins, "mask-2d+causal", "a mask or causal but not both"),
    "not both": (not_both, "mask-2d+causal", "a mask or causal but not both"),
    "no right edge": (left_only(99), "window-left", "to the left only"),
    "no right side": (left_only(0), "window-both", "to the left only"),
    "refuses the right": (left_only(None), "window-both", "to the left only"),
    "heads last": (returns_heads_last, "default", "it returns [B,T,N,H]"),
    "heads first": (heads_first, "default", "it takes a query [B,N,T,H]"),
}
PLAIN = {"dtypes": ["float32"], "unsupported": ["gqa|mqa|unbatched"]}


@pytest.mark.parametrize("name", DIFFERENCES)
def test_the_failure_names_the_difference_and_its_line_makes_the_function_pass(name):
    kernel, case, words = DIFFERENCES[name]
    declared = PLAIN | {"layout": "BNTH" if name == "heads last" else "BTNH"}
    failed = check(attention_impl(kernel, **declared), cases=[f"core[{case}]"], input="ordinary")
    message = failed.failures[0].message
    assert words in message
    line = eval("dict({})".format(re.search(r'[dD]eclare (.*[]"])', message)[1]))
    line["unsupported"] = [*PLAIN["unsupported"], *line.get("unsupported", ())]
    mended = attention_impl(kernel, **declared | line)
    result = check(mended, groups=["core", "masks"], input="ordinary")
    assert result.ok, result


@pytest.mark.parametrize("reading", ["residual-base", "residual-layout", "residual-sink"])
def test_a_reading_is_demanded_and_not_merely_allowed(reading):
    kernel = attention_impl(with_residual(lambda r, _: r), loose=[reading], **PLAIN)
    result = check(kernel, cases=["core[residual+sinks]"], input="ordinary")
    assert f'declare strict=["{reading}"]' in result.failures[0].message
    with pytest.raises(ValueError, match="both strict and loose"):
        attention_impl(loose=[reading], strict=[reading])


def test_a_paged_residual_without_its_sink_is_named_and_can_be_declared():
    def kernel(q, keys, values, table, starts, lengths, *, sinks=None, return_residual=False):
        call = paged_reference.paged_attention
        arrays = q, keys, values, table, starts, lengths
        output = call(*arrays, sinks=sinks)
        return (output, call(*arrays, return_residual=True)[1]) if return_residual else output

    cases = {"cases": ["core[sinks+residual]"], "input": "ordinary"}
    assert 'declare loose=["residual-sink"]' in check(kernel, **cases).failures[0].message
    assert check(paged_attention_impl(kernel, loose=["residual-sink"]), **cases).ok


def test_a_result_in_out_needs_no_declaration_and_has_to_be_written_whole():
    def filling(rows):
        def kernel(q, k, out, v):
            out[:, :rows] = attend(q, k, v)[0][:, :rows]

        return kernel

    cases = {"cases": ["core[default]"], "input": "ordinary"}
    assert check(filling(10), **cases).ok
    assert "only the last query is wrong" in check(filling(9), **cases).failures[0].message


def test_a_familys_function_may_write_into_out():
    def kernel(q, k, v, out, softmax_scale=None):
        scale = 1 if softmax_scale is None else softmax_scale * q.shape[-1] ** 0.5
        out[...] = attend(q * scale, k, v)[0]

    def checked(function):
        return check(attention_impl(function, **PLAIN), groups=["core"], input="ordinary")

    assert checked(kernel).ok
    assert not checked(lambda q, k, v, out, softmax_scale=None: kernel(q, k, v, out)).ok


def test_a_function_that_takes_no_window_at_all_is_not_said_to_take_left_ones():
    def kernel(q, k, v, is_causal=False, local_window_size=None):
        assert local_window_size is None
        return left_only(0)(q, k, v, is_causal)

    result = check(attention_impl(kernel, **PLAIN), cases=["masks[window-both]"])
    assert "left only" not in result.failures[0].message


def test_a_cache_function_that_is_never_causal_is_asked_whether_it_only_decodes():
    def kernel(q, k_cache, v_cache, cache_seqlens, block_table):
        def rows(x, length, pages):
            k, v = (c[pages].reshape(1, -1, *c.shape[2:])[:, :length] for c in (k_cache, v_cache))
            return attend(x[None], k, v)[0][0]

        return np.stack(list(map(rows, q, cache_seqlens, block_table)))

    def checked(**declared):
        function = paged_attention_impl(kernel, dtypes=["float32"], **declared)
        return check(function, cases=["core[default]"], input="ordinary")

    assert "declare decode_only=True" in checked().failures[0].message
    assert checked(decode_only=True).ok
