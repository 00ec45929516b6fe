"""Finds the repository's own packages among the imported ones, however they were installed.

An installed package does not say which folder it was built from, so it is known by its text.
"""

import filecmp
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from .snapshot import Snapshot

# The share of its lines that a package must have in common with a folder of the work tree.
_LIKENESS, _LIKENESS_UNDER_ANOTHER_NAME = 0.5, 0.9
_NEVER_OWN = {__name__.partition(".")[0], "__main__", *sys.stdlib_module_names}


@dataclass(frozen=True)
class Package:
    """An outermost package or module, imported from `place`. `modules` are the files in use."""

    name: str
    place: Path
    modules: list[Path]

    @property
    def path(self) -> Path:
        """Where it has to lie, from an entry of `sys.path`."""
        return Path(self.name.replace(".", "/") + ".py" * self.place.is_file())

    def files(self) -> list[Path]:
        return [f for f in self.place.rglob("*") if f.is_file() and f.parent.name != "__pycache__"]


def imported() -> dict[str, str]:
    """The source file of each module, other than those of this plugin and the standard library."""
    files = {}
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            fields = object.__getattribute__(module, "__dict__")  # A lazy module must not load.
            name, file = str(fields.get("__name__")), str(fields.get("__file__"))
            if name.partition(".")[0] not in _NEVER_OWN and file.endswith(".py"):
                files[name] = os.path.realpath(file)
    return files


def _outermost(files: Mapping[str, str]) -> list[Package]:
    packages: dict[str, Package] = {}
    for name, file in sorted(files.items()):
        parts, path = name.split("."), Path(file)
        outer = (packages.get(".".join(parts[:count])) for count in range(1, len(parts)))
        package = next((p for p in outer if p and file.startswith(f"{p.place}{os.sep}")), None)
        if package is None:
            place = path.parent if path.name == "__init__.py" else path
            package = packages[name] = Package(name, place, [])
        package.modules.append(path)
    return list(packages.values())


class Sources:
    """Relates what is imported to the files of the work tree and of the revision."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._gone = snapshot, snapshot.then - snapshot.now
        self._named: dict[str, list[Path]] = defaultdict(list)
        for name in sorted(snapshot.now):
            self._named[name.name].append(name)

    def provide(self, files: Mapping[str, str], site: Path) -> tuple[list[str], list[Path]]:
        """The names of the repository's packages, and the folders of the copy that hold some.

        The others are laid out in `site` as they are installed today, with the revision's files.
        """
        top, copy = self._snapshot.top, self._snapshot.copy
        names, roots = [], dict[Path, None]()
        for package, source in self._own(files):
            if (then := self._place_then(source)) is None:
                continue
            names.append(package.name)
            depth = len(package.path.parts)
            if package.place == top / then and then.parts[-depth:] == package.path.parts:
                roots[copy / then.parents[depth - 1]] = None
            elif not (target := site / package.path).exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                if (copy / then).is_dir():
                    shutil.copytree(copy / then, target, ignore_dangling_symlinks=True)
                    self._add_built(package, source, target)
                else:
                    shutil.copy2(copy / then, target)
        return names, list(roots)

    def borrowed(self, files: Mapping[str, str], read: Collection[str], site: Path) -> list[str]:
        """Today's files that were imported or read, where the revision's own would differ."""
        top, copy = self._snapshot.top, self._snapshot.copy
        used = {(Path(file), Path(file).relative_to(top)) for file in read}
        own = {str(copy / name) for name in self._snapshot.then}
        others = {n: f for n, f in files.items() if f not in own and site not in Path(f).parents}
        for package, source in self._own(others):
            used.update((f, source / f.relative_to(package.place)) for f in package.modules)
        today = ((file, name) for file, name in used if name in self._snapshot.now)
        return sorted({name.as_posix() for file, name in today if not _same(file, copy / name)})

    def _own(self, files: Mapping[str, str]) -> Iterator[tuple[Package, Path]]:
        """Each of the repository's packages, with its place in the work tree."""
        top = self._snapshot.top
        for package in _outermost(files):
            first = package.modules[0]
            if first.is_relative_to(top) and first.relative_to(top) in self._snapshot.now:
                yield package, package.place.relative_to(top)
                continue
            places = [n if first == package.place else n.parent for n in self._named[first.name]]
            # A package may hold nothing but data, beside an empty `__init__.py`.
            telling = package.modules if any(map(_lines, package.modules)) else package.files()
            inner = [file.relative_to(package.place) for file in telling]
            scores = [(self._likeness(package, inner, place), place) for place in places]
            likeness, source = max(scores, default=(0, top))
            if likeness:
                yield package, source

    def _likeness(self, package: Package, inner: list[Path], source: Path) -> float:
        """0 if it was not built from there. Among equals, the folder of its own name wins."""
        named = source.name == package.place.name
        needed = _LIKENESS if named else _LIKENESS_UNDER_ANOTHER_NAME
        # What git does not hold was generated, as a file with the version often is.
        shared = [name for name in inner if source / name in self._snapshot.now]
        if len(shared) < _LIKENESS * len(inner):
            return 0
        total = common = 0
        for name in shared:
            lines = _lines(package.place / name)
            total += len(lines)
            common += len(lines & _lines(self._snapshot.top / source / name))
        return common / total + named if common and common >= needed * total else 0

    def _place_then(self, source: Path) -> Path | None:
        """The same path, or one of the same name that is gone today."""
        entry = source if source.suffix == ".py" else source / "__init__.py"
        if entry in self._snapshot.then:
            return source
        gone = (name for name in self._gone if name.name == entry.name)
        places = (name if entry == source else name.parent for name in gone)
        alike = (place for place in places if place.name == source.name)
        return min(alike, key=lambda place: (len(place.parts), place), default=None)

    def _add_built(self, package: Package, source: Path, target: Path) -> None:
        """What the build put into the package: extensions, and files from other folders."""
        top, copy = self._snapshot.top, self._snapshot.copy
        for file in package.files():
            name = file.relative_to(package.place)
            if source / name in self._snapshot.now or source / name in self._snapshot.then:
                continue
            origins = [copy / n for n in self._named[file.name] if _same(file, top / n)]
            if (origin := origins[0] if origins and file.stat().st_size else file).is_file():
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(origin, target / name)


def _lines(file: Path) -> set[bytes]:
    """Unrelated files share comments, such as a licence."""
    lines = map(bytes.strip, file.read_bytes().splitlines() if file.is_file() else ())
    return {line for line in lines if line and not line.startswith(b"#")}


def _same(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)
