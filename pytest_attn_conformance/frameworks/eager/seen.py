"""What a workload's calls gave. It is pasted into scripts, so it stands alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Seen:
    """It is filled as the calls go, so that one which raises hides nothing of the others."""

    plain: dict[str, np.ndarray] = field(default_factory=dict)
    differentiated: dict[str, np.ndarray] = field(default_factory=dict)
    gradients: dict[str, np.ndarray] = field(default_factory=dict)
    faults: list[tuple[str, str]] = field(default_factory=list)
    """The kind and text of each that no result shows, such as a changed input."""
    errors: list[Exception] = field(default_factory=list)

    @contextmanager
    def going_on(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.errors.append(error)

    def arrays(self) -> tuple[dict[str, np.ndarray], ...]:
        """Of calls that all returned."""
        if self.errors:
            raise self.errors[0]
        return self.plain, self.differentiated, self.gradients
