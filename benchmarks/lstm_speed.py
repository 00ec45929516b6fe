"""Time the reference LSTM beside Flax's and Keras' on the CPU, or beside cuDNN on a GPU.

    python benchmarks/lstm_speed.py [--repeats N]

On a machine with a GPU, JAX_PLATFORMS=cpu gives the CPU's comparison.

All programs are compiled first and then take turns, in a rotating order, so that a busy machine
slows them alike. A figure is the least wall time of its repeats. The reference also runs twice, as
two programs, and their ratio shows the noise.
"""

import argparse
import os
import time
from collections.abc import Callable, Mapping
from importlib import import_module, metadata
from typing import Any

import jax
import numpy as np

from pytest_attn_conformance.registry import BUILT_INS

SHAPES = [(1, 128, 32, 32), (16, 64, 64, 64), (32, 64, 128, 128), (64, 32, 256, 256)]  # B, T, I, H
MODULES = {
    "reference": "lstm_reference",
    "flax": "flax_adapters",
    "keras": "keras_adapters",
    "cudnn": "lstm_cudnn",
}

Function = Callable[..., Any]


def operands(B: int, T: int, I: int, H: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    scaled = [((B, T, I), 1.0), ((B, H), 0.5), ((B, H), 1.0)]
    scaled += [((I, 4 * H), I**-0.5), ((H, 4 * H), 0.6 * H**-0.5), ((4 * H,), 0.5)]
    return [(scale * rng.standard_normal(shape)).astype(np.float32) for shape, scale in scaled]


def with_backward(lstm: Function) -> Function:
    def both(*arrays: jax.Array) -> Any:
        results, backward = jax.vjp(lstm, *arrays)
        return results, backward(results)

    return both


def least_seconds(programs: Mapping[str, Function], arrays: Any, repeats: int) -> dict[str, float]:
    """Each program's least time, once all have been seen to compute the same."""
    names = list(programs)
    want, *others = (jax.tree.leaves(program(*arrays)) for program in programs.values())
    for name, got in zip(names[1:], others, strict=True):
        for a, b in zip(got, want, strict=True):
            # Wide enough for a GPU's TF32.
            np.testing.assert_allclose(a, b, atol=0.02 * float(abs(b).max()), err_msg=name)

    least = dict.fromkeys(names, float("inf"))
    for turn in range(repeats):
        for name in np.roll(names, turn).tolist():
            start = time.perf_counter()
            jax.block_until_ready(programs[name](*arrays))
            least[name] = min(least[name], time.perf_counter() - start)
    return least


def compare(device: Any, rivals: list[str], repeats: int) -> None:
    """Print each rival's times as multiples of the reference's."""
    lstms = {n: import_module(f"{BUILT_INS}.{MODULES[n]}").lstm for n in ("reference", *rivals)}
    lstms["again"] = lambda *arrays: lstms["reference"](*arrays)
    header = ["B, T, I, H", "Pass", "`reference`, ms", *(f"`{n}`" for n in rivals), "itself"]
    print(f"\n{device.device_kind}, float32, least of {repeats}\n")
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for shape in SHAPES:
        arrays = jax.device_put(operands(*shape), device)
        for label, wrap in (("forward", lambda f: f), ("forward + backward", with_backward)):
            programs = {name: jax.jit(wrap(lstm)) for name, lstm in lstms.items()}
            seconds = least_seconds(programs, arrays, repeats)
            row = [seconds[name] / seconds["reference"] for name in (*rivals, "again")]
            cells = [", ".join(map(str, shape)), label, f"{1e3 * seconds['reference']:.2f}"]
            print("|", " | ".join([*cells, *(f"{ratio:.2f}" for ratio in row)]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=60)
    repeats = parser.parse_args().repeats
    if repeats < 1:
        parser.error("--repeats takes a positive number")
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("jax", "flax", "keras"))
    print(f"{versions}; {os.cpu_count()} cores")

    # Keras chooses its code by the default backend, so a run has one.
    rivals = ["cudnn"] if jax.default_backend() == "gpu" else ["flax", "keras"]
    compare(jax.devices()[0], rivals, repeats)


if __name__ == "__main__":
    main()
