"""ONNX Runtime's LinearAttention on the CPU, where it takes only float32."""

from pytest_attn_conformance.implementations.onnxruntime_node import MICROSOFT, run

from pytest_attn_conformance import linear_attention_impl

RULES = [["linear", "delta"], ["gated", "gated_delta"]]


@linear_attention_impl(framework="numpy", dtypes=["float32"], decays=["head", "channel"])
def attention(query, key, value, *, log_decay=None, beta=None, scale=None, initial_state=None):
    def flat(x):
        return None if x is None else x.reshape(*x.shape[:2], -1)

    output, state = run(
        "LinearAttention",
        [flat(query), flat(key), flat(value), initial_state, flat(log_decay), beta],
        results=2,
        domain=MICROSOFT,
        q_num_heads=query.shape[2],
        kv_num_heads=value.shape[2],
        scale=scale,
        update_rule=RULES[log_decay is not None][beta is not None],
    )
    return output.reshape(value.shape), state
