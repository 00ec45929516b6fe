"""From a SPEC to the function that it names."""

import hashlib
import importlib
import importlib.util
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import SetupError, unknown
from ..frames import describe
from ..frameworks.jax import startup
from ..registry import BUILT_INS, DEFAULT_OPERATOR, flags

EXTRAS = {name: name for name in ("keras", "flax", "equinox", "tokamax", "torch", "onnxruntime")}
EXTRAS["onnx"] = "onnxruntime"


def is_built_in(operator: str, spec: str) -> bool:
    return spec in _built_ins(operator) or spec.startswith(f"{BUILT_INS}.")


def _built_ins(operator: str) -> Mapping[str, str]:
    return flags()[operator].built_ins if operator in flags() else {}


def locate(operator: str, spec: str) -> tuple[str, str]:
    """The module or file, and the attribute, that a SPEC stands for."""
    if spec in (built_ins := _built_ins(operator)):
        spec = f"{BUILT_INS}.{built_ins[spec]}"
    elif spec.endswith(".py"):
        raise SetupError(f"name the function too, as in {spec}:{operator}")
    elif ":" not in spec:
        # A function that is named as attention may be another operator's.
        groups = (f"pytest_attn_conformance.{name}" for name in (DEFAULT_OPERATOR, operator))
        installed = {point.name: point for group in groups for point in entry_points(group=group)}
        if spec not in installed:
            error = unknown("implementation", spec, [*built_ins, *installed])
            raise SetupError(f"{error} Name your own as module:attr or file.py:attr.")
        spec = f"{installed[spec].module}:{installed[spec].attr or ''}"
    source, _, attribute = spec.rpartition(":")
    if not source or not attribute or source.endswith(":"):
        raise SetupError("write it as module:attr or file.py:attr, with one colon")
    return source, attribute


def load(operator: str, spec: str, folders: Sequence[Path]) -> Callable[..., Any]:
    """Files and uninstalled modules are looked for in `folders`, in order."""
    source, attribute = locate(operator, spec)
    startup.prepare()  # Importing the module may start JAX.
    with warnings.catch_warnings():
        # Under `filterwarnings = error`, a library's import warning would read as a broken module.
        warnings.simplefilter("default")
        found: Any = _import(source, folders)
    for name in attribute.split("."):
        if not hasattr(found, name):
            public = [n for n in dir(found) if n[0] != "_" and callable(getattr(found, n, None))]
            raise SetupError(f"in {source}: {unknown('attribute', name, public)}")
        found = getattr(found, name)
    if not callable(found):
        raise SetupError(f"{attribute} is not callable: it is of type {type(found).__name__}")
    return found


def spec_of(function: Callable[..., Any]) -> str | None:
    """Its `module:attr`, if another process could import it so."""
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    names = [name for name, value in vars(module).items() if value is function] if module else []
    return f"{module.__name__}:{names[0]}" if module and names and module.__spec__ else None


def find_file(name: str, folders: Sequence[Path]) -> Path:
    for folder in folders:
        if (path := folder / Path(name).expanduser()).is_file():
            return path.resolve()
    raise SetupError(f"there is no file {name} in {folders[0]}")


def import_name(path: Path) -> tuple[Path, str]:
    """The folder above a file's outermost package, and the file's dotted name from there."""
    root = next((p for p in path.parents if not (p / "__init__.py").is_file()), path.parent)
    return root, ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")


def _import(source: str, folders: Sequence[Path]) -> ModuleType:
    path = find_file(source, folders) if source.endswith(".py") else None
    if path:
        folders = [import_name(path)[0], *folders]
    # The entries stay, last in the path: a function may import its neighbours when called.
    if not source.startswith(BUILT_INS):
        sys.path.extend(str(folder) for folder in folders if str(folder) not in sys.path)
    try:
        return _import_file(path) if path else importlib.import_module(source)
    except (SetupError, KeyboardInterrupt):
        raise
    except BaseException as error:  # sys.exit() and pytest.skip() are no Exception.
        missing = (error.name or "") if isinstance(error, ModuleNotFoundError) else ""
        if missing and (source + ".").startswith(missing + "."):
            raise SetupError(f"no module {missing!r} is installed or in {folders[0]}") from None
        if source.startswith(BUILT_INS) and missing in EXTRAS:
            raise SetupError(f"it needs {missing}: install the extra [{EXTRAS[missing]}]") from None
        raise SetupError(f"importing {source} failed: {describe(error)}") from None


def _import_file(path: Path) -> ModuleType:
    """Under its natural name if that leads to this file, so that relative imports work."""
    _, name = import_name(path)
    try:
        found = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        found = None
    if found and found.origin and Path(found.origin).resolve() == path:
        return importlib.import_module(name)
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
