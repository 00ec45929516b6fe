"""`with target(...)`. It imports jax when it is entered, so a conftest may import it first."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...targets import Target, find_target


@contextmanager
def target(name: str) -> Iterator[Target]:
    """Run the block as if this chip were attached.

    Device queries name the chip, cuDNN calls run on a model and Pallas kernels on the interpreter,
    all on the CPU and only in this thread. Where a chip that runs the same kernels is really
    attached, the block runs on that one.
    """
    chip = find_target(name)
    from .machine import attached_stands_for
    from .simulation.patching import simulate

    attached = chip.platform != "cpu" and attached_stands_for(chip)
    with simulate(None if attached else chip):
        yield chip
