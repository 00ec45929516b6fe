"""What the plugin adds to a pytest run that does not use it. Use an idle machine.

python benchmarks/start_up.py
"""

import os
import random
import subprocess
import sysconfig
import tempfile
import time
import venv
from pathlib import Path
from statistics import median


def seconds(command: list[str], folder: Path, env: dict[str, str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, env=env, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def twin(folder: Path, with_plugin: bool) -> str:
    """The Python of an environment that links to this one's packages."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if with_plugin or "pytest_attn_conformance" not in entry.name:
            (site / entry.name).symlink_to(entry)
    return str(folder / "bin" / "python")


def start_up(folder: Path, repeats: int = 300) -> dict[str, float]:
    """Medians of paired runs of one empty test, in random order."""
    installed, absent = (twin(folder / str(present), present) for present in (True, False))
    tests = folder / "tests"
    tests.mkdir()
    (tests / "test_empty.py").write_text("def test_empty(): pass")
    run = ["-m", "pytest", "-q"]
    commands = {
        "loaded": [installed, *run],
        "blocked": [installed, *run, "-p", "no:pytest_attn_conformance.plugin"],
        "not installed": [absent, *run],
        "loaded again": [installed, *run],  # The noise of the method.
    }
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    order, rounds = random.Random(0), []
    for _ in range(repeats):
        names = order.sample(list(commands), len(commands))
        rounds.append({name: seconds(commands[name], tests, env) for name in names})
    print(f"start-up, not installed: {1e3 * median(r['not installed'] for r in rounds):.0f} ms")
    return {
        f"start-up, loaded / {other}": median(r["loaded"] / r[other] for r in rounds)
        for other in list(commands)[1:]
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, ratio in start_up(Path(folder)).items():
            print(f"{name:36} {ratio:.3f}")
