"""Correct PyTorch kernels, each written another way. The tests plant their faults in these."""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from pytest_attn_conformance import attention_impl, lstm_impl, paged_attention_impl

BLOCK = 64


def visible(query, key, mask, is_causal):
    """[B,N,T,S], for inputs [B,N,T,H] and [B,K,S,H]."""
    seen = torch.ones(query.shape[-2], key.shape[-2], dtype=torch.bool, device=query.device)
    seen = seen.tril() if is_causal else seen
    return (seen if mask is None else seen & mask).expand(*query.shape[:-1], -1)


def for_each_head(x, query):
    return x.float().repeat_interleave(query.shape[-3] // x.shape[-3], -3)


@attention_impl(framework="torch", layout="BNTH", strict=["vmap", "jvp"])
def formula(query, key, value, *, bias=None, mask=None, scale=None, is_causal=False):
    with torch.autocast(query.device.type, enabled=False):
        logits = query.float() @ for_each_head(key, query).mT
        logits = logits * (query.shape[-1] ** -0.5 if scale is None else scale)
        logits = logits if bias is None else logits + bias
        seen = visible(query, key, mask, is_causal)
        logits = torch.where(seen, logits, -torch.inf).where(seen.any(-1, keepdim=True), 0)
        return (logits.softmax(-1) @ for_each_head(value, query)).to(query.dtype)


class Flash(torch.autograd.Function):
    """An online softmax, and a backward pass that recomputes each block of keys."""

    @staticmethod
    def blocks(query, key, seen, scale):
        for start in range(0, key.shape[-2], BLOCK):
            keys = slice(start, start + BLOCK)
            logits = scale * (query.float() @ for_each_head(key[..., keys, :], query).mT)
            yield keys, logits.where(seen[..., keys], -torch.inf)

    @staticmethod
    def forward(ctx, query, key, value, seen, scale):
        largest = torch.full_like(query[..., :1], torch.finfo().min, dtype=torch.float32)
        total, output = 0, 0
        for keys, logits in Flash.blocks(query, key, seen, scale):
            before, largest = largest, largest.maximum(logits.amax(-1, keepdim=True))
            weights, fading = (logits - largest).exp(), (before - largest).exp()
            total = total * fading + weights.sum(-1, keepdim=True)
            output = output * fading + weights @ for_each_head(value[..., keys, :], query)
        total = total.clamp(min=1e-30)
        output = output / total
        ctx.save_for_backward(query, key, value, seen, output, largest, total)
        ctx.scale = scale
        return output.to(query.dtype)

    @staticmethod
    def backward(ctx, cotangent):
        query, key, value, seen, output, largest, total = ctx.saved_tensors
        cotangent, groups = cotangent.float(), (key.shape[-3], -1)
        delta = (cotangent * output).sum(-1, keepdim=True)
        dquery, dkey, dvalue = 0, torch.empty_like(key), torch.empty_like(value)
        for keys, logits in Flash.blocks(query, key, seen, ctx.scale):
            k, v = (for_each_head(x[..., keys, :], query) for x in (key, value))
            probs = (logits - largest).exp() / total
            dlogits = ctx.scale * probs * (cotangent @ v.mT - delta)
            dquery = dquery + dlogits @ k
            dkey[..., keys, :] = (dlogits.mT @ query.float()).unflatten(-3, groups).sum(-3)
            dvalue[..., keys, :] = (probs.mT @ cotangent).unflatten(-3, groups).sum(-3)
        return dquery.to(query.dtype), dkey, dvalue, None, None


@attention_impl(framework="torch", layout="BNTH")
def blockwise(query, key, value, *, mask=None, scale=None, is_causal=False):
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    with torch.autocast(query.device.type, enabled=False):
        return Flash.apply(query, key, value, visible(query, key, mask, is_causal), scale)


@attention_impl(framework="torch", unsupported=["scale-zero|scale-negative"])
def math_backend(query, key, value, *, scale=None, is_causal=False):
    heads_first = (x.transpose(-3, -2) for x in (query, key, value))
    with sdpa_kernel(SDPBackend.MATH):
        output = torch.nn.functional.scaled_dot_product_attention(
            *heads_first, scale=scale, is_causal=is_causal, enable_gqa=True
        )
    return output.transpose(-3, -2)


@lstm_impl(framework="torch", strict=["vmap", "jvp"])
def lstm_loop(x, h0, c0, kernel, recurrent_kernel, bias, *, mask=None, reverse=False):
    h, c, outputs = h0.float(), c0.float(), []
    with torch.autocast(x.device.type, enabled=False):
        steps = (x.float() @ kernel.float() + bias.float()).unbind(1)
        recurrent = recurrent_kernel.float()
        for t in sorted(range(len(steps)), reverse=reverse):
            i, f, g, o = (steps[t] + h @ recurrent).chunk(4, -1)
            new_c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            new_h = o.sigmoid() * new_c.tanh()
            if mask is not None:
                new_h, new_c = new_h.where(mask[:, t, None], h), new_c.where(mask[:, t, None], c)
            h, c = new_h, new_c
            outputs.append(h)
    y = torch.stack(outputs[::-1] if reverse else outputs, 1)
    return y.to(x.dtype), h.to(x.dtype), c.to(x.dtype)


@paged_attention_impl(framework="torch")
def paged_loop(
    query,
    key_pages,
    value_pages,
    page_table,
    query_starts,
    key_lengths,
    new_key=None,
    new_value=None,
):
    """It writes the new tokens in place, as serving engines do."""
    output, size, starts = torch.zeros_like(query), key_pages.shape[1], query_starts.tolist()
    for b, length in enumerate(key_lengths.tolist()):
        rows, position = slice(starts[b], starts[b + 1]), torch.arange(length, device=query.device)
        if rows.start == rows.stop:
            continue
        page, slot = page_table[b, position // size], position % size
        own = position[rows.start - rows.stop :]
        if new_key is not None:
            key_pages[page[own], slot[own]] = new_key[rows]
            value_pages[page[own], slot[own]] = new_value[rows]
        operands = (query[rows], key_pages[page, slot], value_pages[page, slot])
        heads_first = (x.transpose(0, 1) for x in operands)
        output[rows] = formula(*heads_first, mask=position <= own[:, None]).transpose(0, 1)
    return output if new_key is None else (output, key_pages, value_pages)


CORRECT = {
    "attention": {
        "the formula in float32": formula,
        "online softmax, own backward pass": blockwise,
        "PyTorch's math backend": math_backend,
    },
    "lstm": {"loop in float32": lstm_loop},
    "paged": {"loop over the sequences, writing in place": paged_loop},
}
