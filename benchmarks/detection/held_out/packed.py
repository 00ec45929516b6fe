"""Model-written faults of packed attention.

An example gives each sequence's number of `queries` and `keys`, and is otherwise as in dense.py.
"""

import numpy as np

from ..attention_model import F32
from ..packed_model import PACKED
from ..steps import faults_of
from .dense import NAN, only_if, strides_of, with_examples

FAULTS, EXAMPLES = {}, {}
fault = with_examples(faults_of(PACKED, "from reports, third set", FAULTS), EXAMPLES)

# cudnn-frontend#1083: with grouped heads and at most one query a sequence, only the first head of
# each group has its logsumexp stored.
# Assumed: the others hold zero, which the backward pass reads too; either half precision.
fault(
    "single queries store the logsumexp of one head a group",
    "half+decode",
    dict(queries=[1], keys=[300], N=8, K=2, H=128, dtype="bfloat16", return_residual=True),
    lse=lambda x, s: np.where(np.arange(s.N)[:, None, None] % (s.N // s.K), F32(0), x),
)

# xformers#1042: the queries of a sequence without keys give NaN.
# Assumed: either half precision.
fault(
    "sequence without keys gives NaN",
    "half",
    dict(queries=[1, 2, 1, 2], keys=[0, 2, 0, 2], N=2, K=2, H=68, dtype="float16"),
    output=lambda x, s: np.where(s.kv_len == 0, NAN, x).astype(x.dtype),
)


def zero_past_extent(names, rows):
    def override(x, s):
        extent = min(s.packed[n].size // max(strides_of(n, s.packed)[0], 1) for n in names)
        return np.where((getattr(s, rows) < extent)[:, None, :, None], x, F32(0))

    return override


# cudnn-frontend#613: the number of tokens is taken as the element count over the token stride,
# which cuts off the later tokens of a view with gaps between them.
# Assumed: keys and values past that read as zero, and outputs stay zero; either half precision.
fault(
    "views with gaps between tokens lose their later tokens",
    "half",
    dict(queries=[192, 256], keys=[192, 256], N=8, K=8, H=128, dtype="float16")
    | dict(strides=dict.fromkeys(("key", "value"), (2048, 128, 1))),
    key=zero_past_extent(("key", "value"), "kv_rows"),
    value=zero_past_extent(("key", "value"), "kv_rows"),
    out=zero_past_extent(("query",), "q_rows"),
)


def starts_times_group(x, s):
    rows, K, _ = s.packed["key"].shape
    group = s.packed["query"].shape[1] // K
    return (x + x[:, :1] * (group - 1)) % max(rows, 1)


# jax#39521: key starts become addresses through the query's token stride, so with grouped heads
# every sequence after the first looks too far on.
# Assumed: an address past the end wraps round; half precision, as that path has no other.
fault(
    "key starts are scaled by the query's heads",
    "half",
    dict(queries=[24, 40, 36], keys=[24, 40, 36], N=32, K=8, H=64, dtype="bfloat16")
    | dict(is_causal=True),
    kv_rows=starts_times_group,
)


def spill_of_padded_columns(x, s):
    dim = x.shape[-1]
    follows_another = (s.kv_rows[..., None] * s.K + np.arange(s.K) > 0)[..., None]
    return np.where(follows_another & (np.arange(dim) < -dim % 32), F32(0), x)


# flash-attention#2698: without grouped heads, dK and dV are stored in whole multiples of 32
# columns, and the surplus lands on the next head or token.
# Assumed: the surplus is zero and is written last; either half precision.
fault(
    "key and value gradients spill past a head dim that 32 does not divide",
    "half",
    dict(queries=[60, 100], keys=[60, 100], N=4, K=4, H=72, dtype="bfloat16", backward=True),
    d_key=only_if(lambda s: s.N == s.K, spill_of_padded_columns),
    d_value=only_if(lambda s: s.N == s.K, spill_of_padded_columns),
)

# tilelang#2461: the logsumexp and delta are kept in rows of the longest length. A shorter
# sequence's last tile reads entries that nothing wrote, and they reach dK.
# Assumed: they hold NaN; tiles of 32 queries; only in float16, the dtype of that kernel.
fault(
    "unwritten statistics of a shorter sequence reach its key gradient",
    "float16",
    dict(queries=[50, 64], keys=[50, 64], N=4, K=2, H=64, dtype="float16", backward=True),
    dk=lambda x, s: np.where((s.q_len < s.T) & (s.q_len % 32 > 0), NAN, x),
)
