"""Model-written faults of memory in a Pallas kernel, which only the TPU's interpreter shows."""

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from pytest_attn_conformance import assert_fused, attention_impl, target

pytestmark = pytest.mark.jax_version


def copying(fault):
    """Attention whose result goes through a kernel's scratch memory."""

    def kernel(source, out, scratch, semaphore):
        # The plain interpreter moves a slice that ends too late back by as much.
        start = pl.program_id(0) + 8 * (fault == "bounds")
        copy = pltpu.make_async_copy(source.at[pl.ds(start, len(scratch))], scratch, semaphore)
        copy.start()
        if fault == "race":
            scratch[...] = scratch[...]
        if fault == "unwaited":
            out[...] = scratch[...]
        copy.wait()
        if fault != "unwaited":
            out[...] = scratch[...]

    def function(q, k, v):
        x = jax.nn.dot_product_attention(q, k, v).reshape(-1, 128)
        return pl.pallas_call(
            kernel,
            jax.ShapeDtypeStruct(x.shape, x.dtype),
            grid=(1,),
            in_specs=[pl.BlockSpec(memory_space=pl.ANY)],
            scratch_shapes=[pltpu.VMEM(x.shape, x.dtype), pltpu.SemaphoreType.DMA],
        )(x).reshape(q.shape)

    return attention_impl(function, backend="fused", target="tpu-v5e", gradients=False)


@pytest.mark.parametrize(
    ("fault", "says"),
    [(None, ""), ("bounds", "ut-of-bounds read"), ("race", "RACE"), ("unwaited", "")],
)
def test_the_default_plan_catches_it(checked, fault, says):
    suite = checked(copying(fault))
    assert suite.named("repeated") and suite["default"].fused and not suite.results[-1].kinds
    result = suite["repeated"]
    assert result.outcome == ("failed" if fault else "passed") and says in result.message


def test_fused_is_any_kernel_of_a_whole_model():
    q = jnp.ones((2, 16, 4, 32), "bfloat16")

    def model(q, how):
        return jax.nn.dot_product_attention(q, q, q, implementation=how)

    assert "1 layer uses fused" in str(
        assert_fused(lambda q: model(q, "cudnn"), q, backend="fused")
    )
    with target("tpu-v5e"), pytest.raises(AssertionError, match="no call of a fused kernel"):
        assert_fused(lambda q: model(q, "xla"), q, backend="fused")
