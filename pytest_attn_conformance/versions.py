"""The versions of jax that the plugin is tested with. Reading them does not import jax."""

from importlib import metadata

from packaging.specifiers import SpecifierSet

OLDEST_JAX, NEWEST_JAX = "0.7.1", "0.12.2"


def is_installed(package: str, wanted: str) -> bool:
    """Whether the package is installed in a version of the range `wanted`."""
    try:
        return SpecifierSet(wanted).contains(metadata.version(package), prereleases=True)
    except metadata.PackageNotFoundError:
        return False


def untested_jax() -> str | None:
    """The installed version of jax, if it is newer than the newest tested one."""
    return metadata.version("jax") if is_installed("jax", f">{NEWEST_JAX}") else None
