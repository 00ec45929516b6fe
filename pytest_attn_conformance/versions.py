"""The versions of the frameworks that the plugin is tested with. Reading them imports none."""

import sys
from importlib import metadata

from packaging.specifiers import SpecifierSet

OLDEST_JAX, NEWEST_JAX = "0.7.1", "0.12.2"
NEWEST_TORCH, NEWEST_ONNXRUNTIME = "2.13.0", "1.32.0"


def is_installed(package: str, wanted: str) -> bool:
    """Whether the package is installed in a version of the range `wanted`."""
    try:
        return SpecifierSet(wanted).contains(metadata.version(package), prereleases=True)
    except metadata.PackageNotFoundError:
        return False


def untested_jax() -> str | None:
    """The installed version of jax, if it is newer than the newest tested one."""
    return metadata.version("jax") if is_installed("jax", f">{NEWEST_JAX}") else None


def untested_library() -> str | None:
    """A library that is loaded in a newer version than the newest tested one."""
    newest = {"jax": NEWEST_JAX, "torch": NEWEST_TORCH, "onnxruntime": NEWEST_ONNXRUNTIME}
    newer = (name for name, version in newest.items() if is_installed(name, f">{version}"))
    return next((name for name in newer if name in sys.modules), None)
