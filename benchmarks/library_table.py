"""Write the tables of library by feature into benchmarks/libraries.md, from real runs.

    python benchmarks/library_table.py                 # runs every adapter: needs all the extras
    python benchmarks/library_table.py REPORT.json ... # reads --attn-report files instead

It refuses a partial run. A failure counts against a feature whether or not it is known.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from report_tables import FAILING, Suite, cell, feature_name, markdown, with_feature, written_parts

PAGE = Path(__file__).with_name("libraries.md")

RUNS = [
    "--attn-impl=keras",
    "--attn-impl=keras --attn-target=h100",
    "--attn-impl=keras --attn-target=tpu-v5e",
    "--attn-impl=flax",
    "--attn-impl=flax-nnx",
    "--attn-impl=equinox",
    "--attn-impl=tokamax",
    "--lstm-impl=keras",
    "--lstm-impl=keras --attn-target=h100",
    "--lstm-impl=flax",
    "--lstm-impl=equinox",
    "--lstm-impl=lstm_ref",
]

# Each row is a pattern over the values of a case.
FEATURES = {
    "attention": """float32 bfloat16 float16 square scale bias bias-float32 mask causal q-lengths
        kv-lengths window residual value-dim query-offset segments softcap sinks dropout gqa|mqa
        unbatched vmap remat sharded jvp""",
    "lstm": """float32 bfloat16 float16 lengths zero-length mask reverse stacked-deep stacked-bidi
        vmap remat jvp""",
}


def run_all(folder: Path) -> Iterator[Path]:
    for index, options in enumerate(RUNS):
        report = folder / f"{index}.json"
        command = ["pytest", "-q", "--attn-only", *options.split(), f"--attn-report={report}"]
        if subprocess.run([sys.executable, "-m", *command], check=False).returncode:
            raise SystemExit(f"pytest {options} failed")
        yield report


def read(path: Path) -> list[Suite]:
    report = json.loads(path.read_text(encoding="utf-8"))
    for suite in report["suites"]:
        partial = not report["complete"] or len(suite["cases"]) != suite["planned"]
        if partial or report["level"] != "standard":
            raise SystemExit(f"{path}: {suite['label']} is not a whole run at the standard level")
        if any(case["stale_entries"] for case in suite["cases"]):
            raise SystemExit(f"{path}: {suite['label']} has known failures that now pass")
    return report["suites"]


def table(suites: list[Suite], features: list[str]) -> str:
    rows = [
        ["Evidence", *(suite["evidence_description"] for suite in suites)],
        ["Passed", *(str(suite["counts"]["passed"]) for suite in suites)],
        ["Failing", *(str(sum(suite["counts"][n] for n in FAILING)) for suite in suites)],
        ["Unsupported", *(str(suite["counts"]["unsupported"]) for suite in suites)],
    ]
    judged = [[c for c in s["cases"] if c["outcome"] in ("passed", *FAILING)] for s in suites]
    for feature in features:
        cells = [cell(s, with_feature(c, feature)) for s, c in zip(suites, judged, strict=True)]
        if any(cells):
            rows.append([feature_name(feature), *cells])
    names = [f"`{suite['label'].partition('[')[2][:-1]}`" for suite in suites]
    return markdown(["", *names], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reports", nargs="*", type=Path)
    parser.add_argument("--page", type=Path, default=PAGE, help="the Markdown file to rewrite")
    arguments = parser.parse_args()

    before, after = written_parts(arguments.page, "library_table.py")
    with tempfile.TemporaryDirectory() as folder:
        suites = [s for path in arguments.reports or run_all(Path(folder)) for s in read(path)]
    tables = [
        table(own, features.split())
        for operator, features in FEATURES.items()
        if (own := [suite for suite in suites if suite["label"].startswith(f"{operator}[")])
    ]
    arguments.page.write_text("\n\n".join([before, *tables, after]), encoding="utf-8")


if __name__ == "__main__":
    main()
