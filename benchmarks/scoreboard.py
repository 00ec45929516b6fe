"""Write the tables of benchmarks/scoreboard.md from reports of the kernels in examples/kernels.

    .ci/scoreboard                                   # installs the libraries, then does the next
    python benchmarks/scoreboard.py --run VENVS DIR  # runs each kernel, with its reports in DIR
    python benchmarks/scoreboard.py DIR              # only reads the reports that are there

With --serving, as `.ci/serving` passes it, the page is serving.md and the folder examples/serving.
A report is named after its row, as in `levanter.smoke.json`, and a row may have several. The exit
status is 1 if a case fails that no known failure explains.
"""

import argparse
import json
import re
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from report_tables import (
    FAILING,
    Case,
    Suite,
    cell,
    feature_name,
    markdown,
    plainest,
    with_feature,
    written_parts,
)

from pytest_attn_conformance.registry import Flag, flags

ROOT = Path(__file__).resolve().parent.parent
ATTENTION, PAGED, LINEAR = (flags()[name] for name in ("attention", "paged", "linear"))


@dataclass(frozen=True)
class Row:
    name: str
    package: str
    spec: str
    jax: str = "0.12.1"
    """It names the venv, and the list of its packages. It is empty for the venv without JAX."""
    flags: str = ""
    also: str = ""
    """More cases to run, as an expression for `-k`."""
    operator: Flag = ATTENTION
    whole: bool = False
    """Whether it is quick enough for the standard level."""
    unplanned: tuple[str, ...] = ()
    """The ids of cases that its plan holds only beside many other options."""
    without: str = ""
    """The cases of the standard level that take too long, as an expression for `-k`."""
    hard: str = ""
    """If it is slow, the only cases that get their hard inputs, as an expression for `-k`."""

    @property
    def folder(self) -> str:
        return "examples/serving" if self in SERVING else "examples/kernels"

    @property
    def venv(self) -> str:
        return f"jax-{self.jax}" if self.jax else "serving"

    @property
    def pins(self) -> str:
        if self.jax:
            return f"examples/kernels/requirements/{self.venv}.txt"
        return "examples/serving/requirements.txt"

    @property
    def adapter(self) -> str | None:
        """From the repository's root."""
        if built_in := self.operator.built_ins.get(self.spec):
            return f"implementations/{built_in.partition(':')[0]}.py"
        source = self.spec.partition(":")[0]
        return f"{self.folder}/{source}" if source.endswith(".py") else None


LOWERS = "--attn-require=lowered"
A100 = f"{LOWERS} --attn-target=a100"
ROWS = [
    Row("jax-splash", "jax", "jax_splash.py:attention"),
    Row("jax-tpu-flash", "jax", "jax_tpu_flash.py:attention"),
    Row("jax-mosaic-gpu", "jax", "jax_mosaic_gpu.py:attention", also="[mqa-2x1]"),
    Row("jax-mosaic-gpu-fwd", "jax", "jax_mosaic_gpu.py:forward", also="[mqa-2x1]"),
    Row("jax-triton-mha", "jax", "jax_triton_mha.py:attention", "0.10.2"),
    Row("jax-gpu-decode", "jax", "jax_gpu_decode.py:attention", "0.10.2"),
    Row("tokamax-xla", "tokamax", "tokamax_attention.py:xla"),
    Row("tokamax-xla-chunked", "tokamax", "tokamax_attention.py:xla_chunked"),
    Row("tokamax-cudnn", "tokamax", "tokamax_attention.py:cudnn"),
    Row("tokamax-triton", "tokamax", "tokamax_triton.py:attention", "0.10.2", LOWERS),
    Row("tokamax-mosaic-tpu", "tokamax", "tokamax_attention.py:mosaic_tpu"),
    Row("tokamax-mosaic-h100", "tokamax", "tokamax_attention.py:mosaic_gpu", flags=LOWERS),
    Row("tokamax-mosaic-a100", "tokamax", "tokamax_attention.py:mosaic_gpu", flags=A100),
    Row("tokamax-splash", "tokamax", "tokamax_splash.py:attention"),
    Row("tokamax-ring", "tokamax", "tokamax_ring.py:attention", also="base2 and sharded-sequence"),
    Row("levanter-flash", "marin-levanter", "levanter_flash.py:attention", "0.10.2"),
    Row("ejkernel-flash-xla", "ejkernel", "ejkernel_flash.py:xla", "0.10.0"),
    Row("ejkernel-flash-tpu", "ejkernel", "ejkernel_flash.py:tpu", "0.10.0"),
    Row("ejkernel-ring", "ejkernel", "ejkernel_ring.py:attention", "0.10.0"),
    Row("flywheel-flash", "flywheel-tpu", "flywheel_flash.py:attention"),
    Row("ringattention", "ringattention", "ringattention_blockwise.py:attention", "0.7.1"),
    Row("flash-attention-jax", "flash-attention-jax", "chunked_flash.py:attention", "0.10.2"),
    Row("flash-attn-jax", "flash-attn-jax", "flash_attn_jax_cuda.py:attention", "0.7.1", LOWERS),
    Row("cudnn-packed", "jax", "cudnn-packed"),
    Row("paged-tpu", "jax", "tpu-paged", operator=PAGED),
    Row("paged-tpu-ragged", "jax", "tpu-ragged", flags=LOWERS, operator=PAGED),
    Row("paged-gpu", "jax", "gpu-paged", "0.10.2", operator=PAGED),
    Row("paged-gpu-decode", "jax", "gpu-decode", "0.10.2", operator=PAGED),
    Row("paged-tokamax", "tokamax", "tokamax", flags=LOWERS, operator=PAGED),
    Row("paged-cudnn", "jax", "cudnn", operator=PAGED),
]

SDPA = "torch.nn.functional:scaled_dot_product_attention"
TRANSFORMERS = "transformers.integrations.sdpa_attention:sdpa_attention_forward"
VLLM = "vllm.v1.attention.ops.triton_unified_attention:unified_attention"
CORNERS = "[window-zero] or [scale-zero] or [scale-negative]"
TREES = f"{CORNERS} or [tree_mask-few] or [tree_mask-shared]"
TOP_K = "not pairs and (scale-zero or scale-negative or key_indices-odd or packed-long)"
ALIBI = ("core[sinks+alibi_slopes]", "masks[alibi_slopes+not-causal]")
ORDINARY = "--attn-input=ordinary"
QWEN = "transformers.models.qwen3_next.modeling_qwen3_next:torch_chunk_gated_delta_rule"
KIMI = "transformers.models.kimi_linear.modeling_kimi_linear:chunk_kimi_delta_attention"
FORWARD = "--attn-forward-only"
HARD = "tokens-65 or generation"
SERVING = [
    Row("pytorch", "torch", SDPA, "", whole=True),
    Row("transformers-sdpa", "transformers", TRANSFORMERS, "", whole=True),
    Row("transformers-eager", "transformers", "transformers_eager.py:attention", "", whole=True),
    Row("mlx", "mlx", "mlx_attention.py:attention", "", whole=True),
    Row("openvino", "openvino", "openvino_attention.py:attention", "", whole=True),
    Row("onnxruntime", "onnxruntime", "onnxruntime", "", whole=True),
    Row("vllm", "vllm", VLLM, "", also=CORNERS, operator=PAGED, unplanned=ALIBI),
    *(
        Row(name, name.partition("-")[0], spec, "", also=also, operator=PAGED)
        for name, spec, also in (
            ("vllm-latent", "vllm_latent.py:decode", CORNERS),
            ("sglang-decode", "sglang_triton.py:decode", CORNERS),
            ("sglang-extend", "sglang_triton.py:extend", TREES),
            ("sglang-latent", "sglang_triton.py:latent", CORNERS),
            ("sglang-top-k-decode", "sglang_top_k.py:decode", TOP_K),
            ("sglang-top-k-prefill", "sglang_top_k.py:prefill", TOP_K),
        )
    ),
    *(
        Row(f"fla-{name}", "fla-core", f"fla.ops.{spec}", "", flags, operator=LINEAR, hard=HARD)
        for name, spec, flags in (
            ("gated-delta", "gated_delta_rule:chunk_gated_delta_rule", ""),
            ("recurrent", "gated_delta_rule:fused_recurrent_gated_delta_rule", FORWARD),
            ("gla", "gla:chunk_gla", ""),
        )
    ),
    *(
        Row(name, name.partition("-")[0], spec, "", operator=LINEAR, whole=True, without=without)
        for name, spec, without in (
            ("transformers-gated-delta", QWEN, "compile"),
            ("transformers-kda", KIMI, "compile or paths"),
            ("transformers-mamba2", "transformers_mamba2.py:scan", "compile"),
            ("onnxruntime-linear", "onnxruntime_linear.py:attention", ""),
        )
    ),
    Row("tokamax-kda-xla", "tokamax", "tokamax_kda.py:xla", operator=LINEAR),
    Row("tokamax-kda-tpu", "tokamax", "tokamax_kda.py:mosaic_tpu", operator=LINEAR),
]

# Each column is a pattern over the values of a case, and names the case that has it alone.
FEATURES = {
    "float32": "default",
    "bfloat16": "bfloat16",
    "float16": "float16",
    "wide-decode": "wide-decode",
    "scale": "scale-custom",
    "bias": "bias-full",
    "mask": "mask-per-example",
    "causal": "causal",
    "kv-lengths": "kv-lengths",
    "window": "window-both",
    "segments": "segments",
    "softcap": "softcap",
    "sinks": "sinks",
    "gqa|mqa": "gqa",
    "vmap": "vmap-all",
    "sharded-sequence": "square+sharded-sequence",
}
PAGED_FEATURES = (
    *("float32", "bfloat16", "float16", "decode", "ragged", "gqa|mqa", "scale", "window"),
    *("softcap", "sinks", "residual", "int8", "float8", "write"),
    *("alibi_slopes", "attention_chunk", "not-causal", "tree_mask", "key_indices"),
)
LINEAR_FEATURES = (
    *("float32", "bfloat16", "float16", "decay-head", "decay-channel", "beta", "gqa|mqa", "scale"),
    *("initial-state", "normalized", "packed", "generation"),
)
COLUMNS = ((ATTENTION, FEATURES), (PAGED, PAGED_FEATURES), (LINEAR, LINEAR_FEATURES))

EXAMPLE = "Smallest input:"
"""In the reason of a known failure, this comes before the direct call that shows it."""


def selections(row: Row) -> dict[str, list[str]]:
    """The smoke level combines options, so alone it could not say which of them fails."""
    if row.whole:
        return {"standard": ["-k", f"not ({row.without})"] if row.without else []}
    smoke = ["--attn-level=smoke"]
    if row.hard:
        return {"smoke": [*smoke, ORDINARY], "hard": [*smoke, "-k", row.hard]}
    if row.operator is LINEAR:
        return {"smoke": smoke}
    wanted = [*(f"[{name}]" for name in FEATURES.values()), row.also]
    plain = ["-k", " or ".join(filter(None, wanted))]
    if row.operator is PAGED:
        plain = ["-k", row.also] if row.also else ["--attn-group=core,masks"]
    chosen = {"smoke": smoke, "features": plain}
    if row.unplanned:
        suite = f"attn-conformance/{'paged' if row.operator is PAGED else 'attention'}[{row.spec}]"
        chosen["unplanned"] = [ORDINARY, *(f"{suite}::{x}" for x in row.unplanned)]
    return chosen


def run(row: Row, venvs: Path, folder: Path) -> None:
    python = [ROOT / ".ci" / "offline", venvs / row.venv / "bin" / "python"]
    ask = f"from importlib.metadata import version; print(version({row.package!r}))"
    version = subprocess.check_output([*python, "-c", ask], text=True).strip()
    for old in reports_of(row, folder):
        old.unlink()
    for name, selection in selections(row).items():
        path = folder / f"{row.name}.{name}.json"
        options = [f"{row.operator}={row.spec}", *row.flags.split(), f"--attn-report={path}"]
        options += ["--attn-no-diagnose", "-o", f"cache_dir={venvs / 'cache' / row.name}"]
        command = [*python, "-m", "pytest", "-q", *options, *selection]
        if subprocess.run(command, cwd=ROOT / row.folder, check=False).returncode not in (0, 1):
            raise SystemExit(f"{row.name} did not run")
        report = json.loads(path.read_text(encoding="utf-8"))
        path.write_text(json.dumps(report | {"library_version": version}), encoding="utf-8")


def reports_of(row: Row, folder: Path) -> list[Path]:
    return sorted(folder.glob(f"{row.name}.*json"))


@dataclass(frozen=True)
class Result:
    row: Row
    suite: Suite
    library: str
    levels: list[str]
    """The levels that were run whole."""
    cases: list[Case]

    @property
    def lowered(self) -> bool:
        return self.suite["evidence"] == "lowered"

    @property
    def judged(self) -> list[Case]:
        """A case that only lowers is reported as unsupported, but it could have failed."""
        return [c for c in self.cases if c["outcome"] in ("passed", *FAILING) or c.get("lowered")]

    @property
    def link(self) -> str:
        name, adapter = f"`{self.row.name}`", self.row.adapter
        return f"[{name}](../{adapter})" if adapter else name


def read(row: Row, folder: Path) -> Result:
    suites, levels, versions = [], [], set()
    for path in reports_of(row, folder):
        report = json.loads(path.read_text(encoding="utf-8"))
        own = [suite for suite in report["suites"] if suite["label"].endswith(f"{row.spec}]")]
        if not (report["complete"] and own):
            raise SystemExit(f"{path} is not a finished run of {row.spec}")
        suites += own
        versions.add(report.get("library_version", ""))
        if len(own[0]["cases"]) == own[0]["planned"]:
            levels.append(report["level"])
    if len(versions) > 1:
        raise SystemExit(f"the reports of {row.name} are of different versions of {row.package}")
    cases: dict[str, Case] = {}
    for case in (case for suite in suites for case in suite["cases"]):
        # Of a case's runs, one with only the ordinary input must not hide a hard input's failure.
        cases[case["case"]] = max(case, cases.get(case["case"], case), key=inputs_checked)
    weakest = min(suites, key=lambda suite: suite["evidence"] != "lowered")
    library = f"{row.package} {versions.pop()}".strip()
    return Result(row, weakest, library, levels, list(cases.values()))


def causes(case: Case) -> Iterator[tuple[str, str | None]]:
    """Each reason for which a case fails, with the hard input if it is not the case's own."""
    if case["outcome"] == "failed":
        yield f"**Unexplained:** {case['message'].splitlines()[0]}", case["input"]
    own = [(None, case["reason"])] if case["outcome"] == "known-failure" else []
    for name, reasons in (*own, *case["excused_inputs"].items()):
        yield from ((reason, name) for reason in re.split(r"(?<=\.); ", reasons))


@dataclass(frozen=True)
class Fault:
    result: Result
    reason: str
    first: str
    """The plainest case that shows it."""


def faults(result: Result) -> Iterator[Fault]:
    shown: dict[str, dict[str, str | None]] = {}
    for case in result.cases:
        for reason, name in causes(case):
            shown.setdefault(reason, {}).setdefault(case["case"], name)
    for reason, inputs in shown.items():
        first = plainest(result.suite, [c for c in result.cases if c["case"] in inputs])["case"]
        hard = f" on `{inputs[first]}`" if inputs[first] else ""
        yield Fault(result, reason, f"`{first}`{hard}")


def inputs_checked(case: Case) -> int:
    return sum(len(case[f"{how}_inputs"]) for how in ("passed", "failed", "excused"))


def overview(results: list[Result], found: list[Fault]) -> str:
    def line(result: Result) -> list[str]:
        judged, gradients = result.judged, result.suite.get("gradients")
        failing = sum(case["outcome"] in FAILING for case in judged)
        lowered = sum(bool(c.get("lowered")) and c["outcome"] not in FAILING for c in judged)
        counts = {
            "passed": len(judged) - failing - lowered,
            "only lowered": lowered,
            "failing": failing,
            "declined": len(result.cases) - len(judged),
        }
        every = "lowered" if result.lowered else "all"
        return [
            result.link,
            result.library,
            result.suite["evidence_description"],
            every if gradients is None else ", ".join(gradients) or "none",
            ", ".join([str(len(result.cases)), *(f"with all of `{x}`" for x in result.levels)]),
            str(sum(map(inputs_checked, result.cases))),
            ", ".join(f"{count} {word}" for word, count in counts.items() if count),
            ", ".join(str(n) for n, fault in enumerate(found, 1) if fault.result is result),
        ]

    header = ["Kernel", "Library", "Evidence", "Gradients", "Cases", "Inputs", "Result", "Faults"]
    return markdown(header, map(line, results))


def by_feature(results: list[Result], features: Iterable[str], good: str) -> str:
    columns = {
        feature: [cell(r.suite, with_feature(r.judged, feature), good) for r in results]
        for feature in features
    }
    columns = {feature: cells for feature, cells in columns.items() if any(cells)}
    names = [f"`{result.row.name}`" for result in results]
    header = ["Kernel", *map(feature_name, columns)]
    return markdown(header, zip(names, *columns.values(), strict=True))


def fault_table(found: list[Fault]) -> str:
    def line(number: int, fault: Fault) -> list[str]:
        what, _, example = " ".join(fault.reason.split()).replace("|", r"\|").partition(EXAMPLE)
        result = fault.result
        seen = f"{result.library}; {result.suite['evidence_description']}"
        name = f"`{result.row.name}`"
        return [str(number), name, what.strip(), example.strip(), fault.first, seen]

    header = ["", "Kernel", "What happens", "Smallest input", "Plainest case", "Seen on"]
    return markdown(header, (line(*numbered) for numbered in enumerate(found, 1)))


def sections(results: list[Result]) -> Iterator[str]:
    found = [fault for result in results for fault in faults(result)]
    yield from ("## Kernels", overview(results, found))
    for heading, lowered, good in (
        ("Values checked", False, "yes"),
        ("Only lowered: no value checked", True, "lowers"),
    ):
        tables = [
            by_feature(chosen, features, good)
            for operator, features in COLUMNS
            if (
                chosen := [r for r in results if (r.row.operator, r.lowered) == (operator, lowered)]
            )
        ]
        yield from (f"## {heading}", *tables) if tables else ()
    if found:
        yield from ("## Faults", fault_table(found))


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reports", type=Path, help="the folder of JSON reports")
    parser.add_argument("--run", type=Path, metavar="VENVS", help="run the kernels first")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=[row.name for row in (*ROWS, *SERVING)],
        metavar="ROW",
        help="run only these rows; the others keep their reports",
    )
    parser.add_argument("--serving", action="store_true", help="the rows of serving.md")
    parser.add_argument("--page", type=Path)
    arguments = parser.parse_args(argv)

    rows, name = (SERVING, "serving.md") if arguments.serving else (ROWS, "scoreboard.md")
    page = arguments.page or ROOT / "benchmarks" / name
    before, after = written_parts(page, "scoreboard.py")
    folder = arguments.reports.resolve()
    for row in rows:
        if arguments.run and row.name in (arguments.only or [row.name]):
            if not (arguments.run / row.venv).is_dir():
                print(f"{row.name} did not run, for want of the venv {arguments.run / row.venv}")
                continue
            folder.mkdir(parents=True, exist_ok=True)
            run(row, arguments.run.resolve(), folder)
    results = [read(row, folder) for row in rows if reports_of(row, folder)]
    if not results:
        raise SystemExit(f"{folder} has no report that is named after a row")
    if missing := [row.name for row in rows if not reports_of(row, folder)]:
        print(f"left off the page, for want of a report: {', '.join(missing)}")
    page.write_text("\n\n".join([before, *sections(results), after]), encoding="utf-8")

    failed = [(r.row.name, c["case"]) for r in results for c in r.cases if c["outcome"] == "failed"]
    for name, case in failed:
        print(f"unexplained: {name} {case}")
    return int(bool(failed))


if __name__ == "__main__":
    raise SystemExit(main())
