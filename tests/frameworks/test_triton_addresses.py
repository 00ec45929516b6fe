"""Triton kernels with right values and wrong addresses, and the proof that one does the work."""

import resource

import pytest
from triton_kernels import DECODE, FLASH, load

from pytest_attn_conformance import assert_fused
from pytest_attn_conformance.errors import SetupError

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

KEYS = "key = tl.load(pointers, exist, 0)"
STORE = "tl.store(pointers, output / total[:, None], exist)"
LAST = "0 * t[:, None] + n + b == 3"  # Only the last program, so that no result is overwritten.
NARROW = "tl.program_id(2).to(tl.int64)", "tl.program_id(2)"
NARROW_PAGE = "m).to(tl.int64)", "m)"


@pytest.fixture
def kernel(checked, tmp_path):
    def suite(*changes, source=FLASH, **settings):
        return checked(load(tmp_path, source, *changes), target="cpu", **settings)

    return suite


def planned(suite, pattern):
    return suite[min(suite.named(pattern), key=len)]


@pytest.mark.parametrize(
    ("changes", "says", "line"),
    [
        ((KEYS, "key = tl.load(pointers)"), "flash loads k out of bounds, at offset", "tl.load"),
        ((STORE, STORE.replace("exist", f"exist | ({LAST})")), "stores to out out of", "tl.store"),
        ((STORE, f"{STORE}\n    tl.atomic_add(out - 1, 0.0)"), "at offset -1;", "atomic_add"),
        ((STORE, f"{STORE}\n    tl.store(out + 2**40, 0.0)"), "1,099,511,627,776", "2**40"),
        ((STORE, f"{STORE}\n    tl.load(out + 2**55)"), "in none of its tensors", "2**55"),
    ],
    ids=["load", "store", "atomic", "far", "wild"],
)
def test_an_access_out_of_bounds_fails_with_its_line_tensor_and_offset(kernel, changes, says, line):
    result = kernel(*changes, input="ordinary")["default"]
    assert result.kinds == ["out-of-bounds"] and says in result.message
    assert result.message.splitlines()[1].startswith("  at kernel0.py:")
    assert line in result.message.splitlines()[1]


def test_the_manual_shows_what_is_printed(kernel, request):
    page = (request.config.rootpath / "docs" / "memory.md").read_text()
    result = kernel(KEYS, "key = tl.load(pointers)", input="ordinary")["default"]
    assert result.message.replace("kernel0", "triton_flash") in page


def test_a_pointer_that_lands_in_another_tensor_is_still_out_of_its_own(kernel):
    stray = STORE, f"{STORE}\n    tl.load(q + DISTANCE)"
    given = "    H: tl.constexpr, CAUSAL", "    DISTANCE, H: tl.constexpr, CAUSAL"
    # Only a kernel that is given the very distance is meant to reach the other tensor.
    for off, kinds in ((0, []), (4, ["out-of-bounds"])):
        passed = "scale, H, is", f"scale, (k.data_ptr() - q.data_ptr()) // 4 + {off}, H, is"
        assert kernel(*stray, *given, *passed, input="ordinary")["default"].kinds == kinds


def test_a_fallback_does_not_hide_it_and_a_padded_buffer_may_be_written_whole(kernel):
    unmasked = STORE, STORE.replace(", exist", "")
    padded = "torch.empty_like(q)", "q.new_empty(B, N, 128, H)[:, :, :T]"
    assert kernel(*unmasked, *padded, input="ordinary")["default"].outcome == "passed"
    falls_back = """
inner = attention

@attention_impl(framework="torch", layout="BNTH", gradients=False, head_dims=[32])
def attention(q, k, v):
    try:
        return inner(q, k, v)
    except Exception:
        return torch.nn.functional.scaled_dot_product_attention(q, k, v)
"""
    suite = kernel(*unmasked, source=FLASH + falls_back, input="ordinary")
    assert "out-of-bounds" in suite["default"].kinds


@pytest.mark.parametrize(
    ("source", "narrow", "case"),
    [(FLASH, NARROW, "strides-far"), (DECODE, NARROW_PAGE, "far-pages")],
    ids=["strides", "pages"],
)
def test_an_offset_that_wraps_is_caught_in_little_memory(kernel, source, narrow, case):
    right, wrong = (kernel(*x, source=source, input="ordinary") for x in ((), narrow))
    assert wrong["default"].outcome == "passed"
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert planned(right, case).outcome == "passed"
    assert "may have wrapped at 32 bits" in planned(wrong, case).message
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 500_000  # Kilobytes.


@pytest.mark.parametrize(
    "changes",
    [
        ("page_size, H:", "page_size: tl.int64, H:"),
        (
            "page = tl.load(table + b * M + m)",
            "first = tl.load(table + b * M + m).to(tl.int64)\n"
            "        for counted in range(first, first + 1):\n"
            "            start = counted * page_size",
            "page * page_size",
            "start",
        ),
    ],
    ids=["annotation", "loop"],
)
def test_integers_that_the_compiler_makes_wide_do_not_wrap(kernel, changes):
    suite = kernel(*NARROW_PAGE, *changes, source=DECODE, input="ordinary")
    assert planned(suite, "far-pages").outcome == "passed"


def test_a_loops_counter_wraps_as_the_compilers_does(kernel):
    counted = (
        "page = tl.load(table + b * M + m)\n"
        "        for counter in range(page, page + 1):\n"
        "            start = counter * (L * H)"
    )
    changes = "page = tl.load(table + b * M + m).to(tl.int64)", counted, "page * page_size", "start"
    suite = kernel(*changes, source=DECODE, input="ordinary")
    assert planned(suite, "far-pages").kinds[0] == "out-of-bounds"


@pytest.mark.parametrize(("rows", "kinds"), [("S", []), ("S + 1", ["out-of-bounds"])])
def test_a_descriptor_is_checked_too(kernel, rows, kinds):
    described = (
        f"tl.make_tensor_descriptor(k + b * ks[0] + n * ks[1], [{rows}, H], [H, 1], [BLOCK, H])"
    )
    suite = kernel(KEYS, f"key = {described}.load([first, 0])", input="ordinary")
    assert suite["default"].kinds == kinds


def test_a_pointer_may_pass_through_memory_from_one_launch_to_the_next(kernel):
    source = (
        FLASH
        + """
@triton.jit
def remember(table, other, x):
    tl.store(table, x.to(tl.int64))

@triton.jit
def follow(table):
    tl.load(tl.load(table).to(tl.pointer_type(tl.float32)) + 100)
"""
    )
    launches = """    table = torch.empty(1, dtype=torch.int64)
    remember[(1,)](table, table, q)
    follow[(1,)](table)
    return out
"""
    suite = kernel("    return out\n", launches, source=source, input="ordinary")
    assert suite["default"].outcome == "passed"


def test_a_mask_may_come_from_a_scalar(kernel):
    scalar = STORE.replace("exist", "exist & ((n >= 0) & (b >= 0))")
    assert kernel(STORE, scalar, input="ordinary")["default"].outcome == "passed"


def test_and_and_or_join_masks_as_the_compiler_does(kernel):
    for mask, kinds in (
        ("exist and (exist | True) and n >= 0", []),
        ("(exist & False) or exist", []),
        ("exist or (exist | True)", ["out-of-bounds"]),
    ):
        joined = KEYS.replace("exist", mask)
        assert kernel(KEYS, joined, input="ordinary")["default"].kinds == kinds, mask


def test_a_far_case_is_skipped_where_it_would_cost_gigabytes_or_cannot_be_reserved(
    kernel, monkeypatch
):
    copying = kernel(
        "(q, keys, values, out, table, lengths, table",
        "(q, keys.clone(), values, out, table, lengths, table",
        source=DECODE,
    )
    assert "aten.clone.default on a whole cache" in planned(copying, "far-pages").reason

    def refuse(*args):
        raise OSError(12, "Cannot allocate memory")

    monkeypatch.setattr("mmap.mmap", refuse)
    result = planned(kernel(), "strides-far")
    assert result.outcome == "unsupported" and "too little free memory" in result.reason


def test_a_kernel_that_follows_an_unused_entry_of_the_table_is_caught(kernel):
    whole_table = "range(tl.cdiv(length, L))", "range(M)"
    suite = kernel(
        *whole_table, "keys + where, used[:, None], 0", "keys + where", source=DECODE, diagnose=True
    )
    result = suite["default"]
    assert [x["input"] for x in result.failed_inputs] == ["negative-entries"]
    assert 'unsupported=["negative-entries"]' in result.hint


def test_a_dot_that_a_gpu_would_round_to_tf32_is_named(kernel):
    assert "round to TF32" not in str(kernel(input="ordinary")["default"].notes)
    default = kernel(', input_precision="ieee"', "", input="ordinary")
    assert "round to TF32" in str(default["default"].notes)
    assert "round to TF32" not in str(default["float16"].notes)


AROUND = """
inner, sdpa = attention, torch.nn.functional.scaled_dot_product_attention

@triton.jit
def copy(x, y, n):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(y + i, tl.load(x + i, i < n), i < n)

def copied(x):
    x, y = x.contiguous(), torch.empty(x.shape)
    copy[(triton.cdiv(x.numel(), 1024),)](x, y, x.numel())
    return y

def plain(q, k, v):
    return (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v

class Backward(torch.autograd.Function):
    forward = staticmethod(lambda ctx, *qkv: ctx.save_for_backward(*qkv) or inner(*qkv))
    backward = staticmethod(lambda ctx, d: torch.func.vjp(plain, *ctx.saved_tensors)[1](d))

@attention_impl(framework="torch", layout="BNTH", gradients=GRADIENTS, head_dims=[32])
def attention(q, k, v):
    return BODY
"""


@pytest.mark.parametrize(
    ("body", "triton", "fused"),
    [
        ("inner(q, k, v)", "", ""),
        ("inner(q @ torch.eye(32), k, v)", "", ""),
        ("sdpa(q, k, v)", "no call of a Triton kernel", ""),
        ("copied(sdpa(q, k, v))", "PyTorch does the forward work", ""),
        ("plain(q, k, v) + 0 * inner(q, k, v)", "no forward Triton kernel", "no forward fused"),
        ("copied(plain(q, k, v))", "PyTorch does the forward work", "PyTorch does the"),
        ("plain(copied(q), k, v)", "PyTorch does the forward work", "PyTorch does the"),
        ("Backward.apply(q, k, v)", "no backward Triton kernel", "no backward fused kernel"),
    ],
)
def test_a_triton_kernel_has_to_do_the_work(kernel, body, triton, fused):
    filled = "BODY", body, "GRADIENTS", str("Backward" in body)
    for backend, says in (("triton", triton), ("fused", fused)):
        suite = kernel(*filled, source=FLASH + AROUND, backend=backend, input="ordinary")
        result = suite["unfilled-memory"]
        assert result.kinds == ["fell-back"] * bool(says) and says in result.message


def test_a_whole_model_cannot_promise_triton():
    with pytest.raises(SetupError, match="cannot be told from any other"):
        assert_fused(torch.nn.Identity(), torch.ones(1), backend="triton")
