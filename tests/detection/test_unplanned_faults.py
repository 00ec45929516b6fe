"""Faults that need a hard input, a size or a threshold together with something else."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.detection import sized_faults
from benchmarks.detection.attention_model import FLASH
from benchmarks.detection.lstm_model import LOOP
from benchmarks.detection.trials import Trial, checker, first_catches, runs_of, with_function
from pytest_attn_conformance import attention_impl
from pytest_attn_conformance.core.outcome import conclude


def nan_if_all_logits_are_low(dq, s):
    return dq * np.nan if s.scores.max() < -50 else dq


def nan_after_512_hidden_keys(out, s):
    late = ~s.seen[..., :512].any(-1, keepdims=True) & s.seen.any(-1, keepdims=True)
    return np.where(late, np.nan, out)


def nan_near_1e10(out, s):
    return out * np.nan if abs(s.scores).max() > 1e9 else out


def first_example_only(bias, s):
    return bias * (np.arange(s.B) == 0)[:, None, None, None] if len(bias) == 1 else bias


# The operator, what the function declares, the fault, and the runs that it could show in.
FAULTS = {
    "flash-attention 443": (
        "attention",
        {"claims": ["is_causal"]},
        FLASH.but("float16+causal+tall", dq=nan_if_all_logits_are_low),
        "float16+causal",
    ),
    "flash-attention 498": (
        "attention",
        {"claims": []},
        FLASH.but("half", dq=lambda dq, s: dq / 2 if s.H >= 160 else dq),
        "head-dim-160|head-dim-192|head-dim-256",
    ),
    **{
        name: ("attention", {"claims": []}, fault.model, "value-dim-smaller-next")
        for name, fault in sized_faults.ATTENTION.items()
    },
    "executorch 10466": (
        "attention",
        {"claims": ["mask"]},
        FLASH.but(out=nan_after_512_hidden_keys),
        "left-padding",
    ),
    "llama.cpp 9166": (
        "attention",
        {"claims": ["logit_softcap"]},
        FLASH.but("float16+softcap", scores=lambda x, s: s.rounded(x) if s.cap > 20 else x),
        "float16+softcap",
    ),
    "pytorch 121558": (
        "attention",
        {"claims": [], "strict": ["huge-logits"]},
        FLASH.but("half", out=nan_near_1e10),
        "wide+!wide-long+!wide-decode",
    ),
    "tt-metal 42846": (
        "attention",
        {"claims": ["bias"]},
        FLASH.but("decode", bias=first_example_only),
        "wide-decode+bias",
    ),
    "pytorch 177834": (
        "lstm",
        {},
        LOOP.but(b=lambda b, s: b * (s.B * s.T <= 65536)),
        "long+batched-many",
    ),
}


@pytest.mark.parametrize("report", FAULTS)
def test_the_standard_plan_catches_it(report):
    operator, declared, faulty, worth_trying = FAULTS[report]
    correct = faulty.but()
    base = checker(operator, correct.function(**declared), diagnose=False)
    trials = [Trial(run) for run in runs_of(base.suite) if run.has(worth_trying)]
    (index,) = first_catches(base, trials, {report: faulty}, correct)[report]
    verdict = with_function(base, faulty.function(**declared)).verdict(trials[index].case)
    assert {"values", "gradient", "not-finite"} >= set(verdict.kinds) > set()


def test_halves_that_are_averaged_past_3000_keys_are_caught_at_that_threshold():
    def attend(q, k, v):
        logits = jnp.einsum("btnh,bsnh->bnts", q, k) * q.shape[-1] ** -0.5
        return jnp.einsum("bnts,bsnh->btnh", jax.nn.softmax(logits), v)

    @attention_impl(dtypes=["float32"], unsupported=["gqa|mqa", "wide-decode", "batch-of-one"])
    def split(q, k, v):
        S = k.shape[1]
        if S > 3000:
            halves = (slice(S // 2), slice(S // 2, S))
            return sum(attend(q, k[:, half], v[:, half]) for half in halves) / 2
        return attend(q, k, v)

    real = checker("attention", split, diagnose=False)
    case = next(case for case in real.suite.plan.cases if case.id == "edges[paths-S]")
    result = conclude(real, case, []).result
    assert (result.outcome, result.input) == ("failed", "S=3001+wide-long-10x3001")
    assert [text.partition(" (")[0] for text in result.thresholds] == ["S = 3,000|3,001"]
    assert "S=3000+wide-long-10x3000" in result.passed_inputs
