"""Each way that only PyTorch code breaks, planted alone. The faults are model-written."""

import pytest

from pytest_attn_conformance import attention_impl, lstm_impl, paged_attention_impl

torch = pytest.importorskip("torch")

from benchmarks.detection import correct_torch  # noqa: E402

right = correct_torch.formula.__wrapped__


def declared(function, **more):
    return attention_impl(function, **{"framework": "torch", "layout": "BNTH", **more})


def as_if(x, strides=None, offset=None):
    """What a kernel reads that is given the pointer, and assumes the rest."""
    strides = strides or torch.empty(x.shape, device="meta").stride()
    memory = torch.tensor([], dtype=x.dtype).set_(x.detach().untyped_storage())
    padded = torch.cat([memory, memory.new_zeros(8 * x.numel())])
    read = padded.as_strided(x.shape, strides, x.storage_offset() if offset is None else offset)
    return read + (x - x.detach())


def with_backward(before=lambda ctx, cotangent: cotangent, after=lambda ctx, gradients: gradients):
    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v):
            ctx.save_for_backward(q, k, v)
            return right(q, k, v)

        @staticmethod
        def backward(ctx, cotangent):
            with torch.enable_grad():
                inputs = [x.detach().requires_grad_() for x in ctx.saved_tensors]
                gradients = torch.autograd.grad(right(*inputs), inputs, before(ctx, cotangent))
            return tuple(after(ctx, gradients))

    return lambda q, k, v: Function.apply(q, k, v)


def scales_in_place(q, k, v):
    output = right(q.clone(), k, v)
    q.data.mul_(2)  # The version counter does not move.
    return output


def writes_past_a_row(q, k, v):
    if not k.is_contiguous():
        k.data.as_strided([1], [1], k.storage_offset() - 1).zero_()
    return right(q, k, v)


def leaves_zeros_unwritten(ctx, gradients):
    return (torch.empty_like(gradients[0]).add_(gradients[0]), *gradients[1:])


def only_if_the_query_needs_one(ctx, gradients):
    return gradients if ctx.needs_input_grad[0] else (None, None, None)


def frees_its_state(ctx, gradients):
    ctx.passes = getattr(ctx, "passes", 0) + 1
    return [ctx.passes * x for x in gradients]


def unpacks_twice(ctx, cotangent):
    return cotangent + 0 * ctx.saved_tensors[0]


def caches_a_constant():
    cache = {}

    def function(q, k, v):
        return right(q * cache.setdefault(q.shape, torch.ones_like(q)), k, v)

    return function


def remembers_keys_by_address():
    held = {}

    def function(q, k, v):
        _, values = held.setdefault(k.data_ptr(), (k, k.detach().clone()))
        return right(q, values + (k - k.detach()), v)

    return function


def returns_its_workspace():
    buffers = {}

    def function(q, k, v):
        if torch.is_grad_enabled():
            return right(q, k, v)
        return buffers.setdefault((q.shape, q.dtype), torch.empty_like(q)).copy_(right(q, k, v))

    return function


def wrong_when(condition):
    return lambda q, k, v: right(q, k, v) * (1.5 if condition(q) else 1)


def last_stride_one(x):
    return as_if(x, (*x.stride()[:-1], 1))


# The fault, the case that catches it, and a part of the message.
FAULTS = {
    "assumes contiguity": (lambda q, k, v: right(as_if(q), k, v), "strides-permuted", "differs"),
    "last stride": (lambda q, k, v: right(q, last_stride_one(k), v), "strides-last", "not finite"),
    "transposed": (
        lambda q, k, v: right(q, k, last_stride_one(v)),
        "strides-last-transposed",
        "differs",
    ),
    "stride of zero": (
        lambda q, k, v: right(q, as_if(k, [s or 1 for s in k.stride()]), v),
        "strides-expanded",
        "differs",
    ),
    "no offset": (
        lambda q, k, v: right(q, k, as_if(v, v.stride(), 0)),
        "square+strides-sliced",
        "differs",
    ),
    "a cache's head stride": (
        lambda q, k, v: right(q, as_if(k) if k.stride(-2) == k.shape[-1] else k, v),
        "strides-prefix",
        "output",
    ),
    "no offset, if contiguous": (
        lambda q, k, v: right(q, k, as_if(v, offset=0)),
        "offset-memory",
        "not finite",
    ),
    "reshapes an input": (
        lambda q, k, v: right(q, k.transpose_(-1, -2).mT, v),
        "default",
        "the call reshapes key in place",
    ),
    "the output with some gradients": (
        lambda q, k, v: right(q, k, v) + (q.requires_grad and not k.requires_grad),
        "some-gradients",
        "output of the differentiated call differs",
    ),
    "one set of strides": (
        lambda q, k, v: right(q, k, as_if(v, k.stride())),
        "strides-mixed",
        "differs",
    ),
    **{
        f"cotangent, {form}": (with_backward(lambda _, x: as_if(x)), f"cotangent-{form}", "dquery")
        for form in ("permuted", "sliced", "expanded", "last")
    },
    "changes an input": (scales_in_place, "default", "the call changes query"),
    "writes beside one": (writes_past_a_row, "strides-last", "the memory beside key"),
    "changes the cotangent": (
        with_backward(lambda _, x: x.data.mul_(2) / 2),
        "default",
        "the backward pass changes the cotangent of output",
    ),
    "changes a saved input": (
        with_backward(after=lambda ctx, g: [g, ctx.saved_tensors[2].data.zero_()][0]),
        "default",
        "the backward pass changes value",
    ),
    "unwritten": (with_backward(after=leaves_zeros_unwritten), "default", "dquery is not finite"),
    "a cache made in inference": (caches_a_constant(), "default", "Inference tensors"),
    "no_grad": (
        wrong_when(lambda q: q.requires_grad and not torch.is_grad_enabled()),
        "no-grad",
        "output differs",
    ),
    "grad mode with no gradient": (
        wrong_when(lambda q: torch.is_grad_enabled() and not q.requires_grad),
        "grad-enabled",
        "output differs",
    ),
    "the nondeterministic path": (
        wrong_when(lambda q: not torch.are_deterministic_algorithms_enabled()),
        "unfilled-memory",
        "output differs",
    ),
    "some gradients": (with_backward(after=only_if_the_query_needs_one), "some-gradients", "dkey"),
    "second backward": (with_backward(after=frees_its_state), "second-backward", "dquery"),
    "checkpoint": (with_backward(unpacks_twice), "checkpoint", "CheckpointError"),
    "refilled": (remembers_keys_by_address(), "refilled", "output differs"),
    "interleaved": (returns_its_workspace(), "interleaved", "output differs"),
    "autocast": (
        wrong_when(lambda q: torch.is_autocast_enabled("cpu")),
        "bfloat16+autocast",
        "output differs",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_caught_by_its_case_and_the_right_kernel_passes_that(checked, name):
    function, case, message = FAULTS[name]
    faulty = checked(declared(function))
    result = faulty[case]
    assert result.outcome == "failed" and message in result.message
    if case != "default":
        assert faulty["bfloat16" if "bfloat16" in case else "default"].outcome == "passed"
    assert checked(declared(with_backward()), input="ordinary")[case].outcome == "passed"


def test_a_kernel_may_declare_that_it_needs_contiguous_inputs(checked):
    suite = checked(declared(lambda q, k, v: right(as_if(q), k, v), unsupported=["strides"]))
    assert not suite.named("strides") and suite.named("cotangent-permuted")
    assert suite["gqa"].outcome == "passed" and "strides" in suite.suite.unclaimed


def test_under_autocast_the_inputs_may_be_float32(checked):
    def takes_the_dtype_from_autocast(q, k, v):
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else q.dtype
        with torch.autocast("cpu", enabled=False):
            return right(q.to(dtype) @ torch.eye(q.shape[-1], dtype=q.dtype), k, v)

    suite = checked(declared(takes_the_dtype_from_autocast), input="ordinary")
    assert suite["bfloat16+autocast"].outcome == "passed"
    assert suite["bfloat16+autocast-float32"].kinds == ["raised"]
    assert checked(correct_torch.formula)["bfloat16+autocast-float32"].outcome == "passed"


def test_a_mask_that_checkpoint_cannot_replay_gives_wrong_gradients(checked):
    def dropping(generator):
        def function(q, k, v, *, dropout_rate=0.0):
            draw = torch.rand(*q.shape[:-1], k.shape[-2], generator=generator())
            probs = (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1)
            return probs * (draw >= dropout_rate) / (1 - dropout_rate) @ v

        return checked(declared(function), input="ordinary")

    def own_stream():
        backward = torch._C._current_autograd_node() is not None
        return torch.Generator().manual_seed(int(torch.randint(99, ())) + backward)

    assert dropping(lambda: None)["dropout+checkpoint"].outcome == "passed"
    assert dropping(own_stream)["dropout"].outcome == "passed"
    assert dropping(own_stream)["dropout+checkpoint"].kinds == ["gradient"]


@pytest.mark.parametrize("says", ["does not advance", "rewinds"])
def test_dropout_that_would_repeat_its_masks(checked, says):
    def function(q, k, v, *, dropout_rate=0.0):
        own = torch.Generator().manual_seed(torch.initial_seed()) if "advance" in says else None
        keep = torch.rand(*q.shape[:-1], k.shape[-2], generator=own) >= dropout_rate
        output = (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) * keep / (1 - dropout_rate) @ v
        if output.requires_grad:
            state = torch.get_rng_state()
            output.register_hook(lambda _: torch.set_rng_state(state))
        return output

    assert says in checked(declared(function), input="ordinary")["dropout"].message


def test_an_option_that_is_kept_outside_the_graph_meets_another_call(checked):
    latest = {}

    def function(q, k, v, *, scale=None):
        latest["scale"] = own = scale or 1.0
        output = right(q, k, v, scale=scale)
        if output.requires_grad:
            output.register_hook(lambda cotangent: cotangent * latest["scale"] / own)
        return output

    suite = checked(declared(function), input="ordinary")
    assert suite["scale-custom"].outcome == "passed"
    assert suite[suite.named("scale+interleaved")[0]].kinds == ["gradient"]


def test_a_fault_that_only_the_compiler_meets(checked, monkeypatch):
    compile = torch.compile  # Inductor would take half a minute.
    monkeypatch.setattr(torch, "compile", lambda f, **k: compile(f, backend="eager", **k))
    suite = checked(declared(wrong_when(lambda q: torch.compiler.is_compiling())))
    assert [suite[name].outcome for name in ("default", "compile")] == ["passed", "failed"]


def test_vmap_and_jvp_are_checked_where_claimed(checked):
    assert not checked(declared(lambda q, k, v: right(q, k, v))).named("vmap|jvp")
    suite = checked(declared(with_backward(), strict=["vmap", "jvp"]), input="ordinary")
    good = checked(correct_torch.formula, input="ordinary")
    for name in ("vmap-all", "vmap-query", "vmap-grad", "vmap-axis-1", "vmap-nested", "jvp"):
        assert (suite[name].kinds, good[name].outcome) == (["raised"], "passed")


def test_a_threshold_is_found_by_running_the_function(checked):
    def function(q, k, v):
        return right(q, k[..., :700, :], v[..., :700, :]) if k.shape[-2] > 700 else right(q, k, v)

    suite = checked(declared(function, dtypes=["float32"]), memory_limit=0.2)
    result = suite["paths-S"]
    assert result.outcome == "failed" and result.thresholds[0].startswith("S = 700|701")
    assert "thresholds were sought up to S = 1," in suite.summary


def test_an_lstm_that_reads_an_expanded_state_as_a_whole_one(checked):
    def lstm(x, h0, c0, *weights):
        return correct_torch.lstm_loop(x, as_if(h0), c0, *weights)

    suite = checked(lstm_impl(lstm, framework="torch"), "lstm", input="ordinary")
    assert [suite[name].outcome for name in ("default", "strides-expanded")] == ["passed", "failed"]


def test_pages_may_change_only_when_tokens_are_written(checked):
    def clears_the_cache(query, key_pages, *others):
        output = correct_torch.paged_loop(query, key_pages, *others)
        key_pages[0] = 0
        return output

    good = checked(correct_torch.paged_loop, "paged", input="ordinary")
    for name in ("write", *good.named("write+strides-sliced|strides-mixed+!ragged-long")[:3]):
        assert good[name].outcome == "passed"
    bad = checked(paged_attention_impl(clears_the_cache, framework="torch"), "paged")["default"]
    assert (bad.kinds, bad.message) == (["changed-input"], "the call changes key_pages")
