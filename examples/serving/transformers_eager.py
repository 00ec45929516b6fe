"""Llama's eager attention. It needs no adapter, but its matmul rounds the logits."""

from transformers.models.llama.modeling_llama import eager_attention_forward

from pytest_attn_conformance import attention_impl

attention = attention_impl(eager_attention_forward, loose=["logits"])
