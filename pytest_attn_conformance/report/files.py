"""A report on disk. From a run's start it is that run's, however the run ends."""

import os
from pathlib import Path

from ..core.record import Run
from ..errors import SetupError
from ..files import require_writable, write_atomically
from . import html_report, json_report, markdown_report

RENDERERS = {
    ".json": json_report.render,
    ".md": markdown_report.render,
    ".html": html_report.render,
}


class ReportFile:
    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in RENDERERS:
            raise SetupError(f"--attn-report writes .json, .md or .html, not {path.name!r}")
        require_writable(path)
        self.path = path
        self._replaced: tuple[bytes, os.stat_result] | None = None
        self.is_earlier = path.is_file()
        """Whether the file was there before this run."""

    def begin(self, unfinished: Run) -> None:
        if self.is_earlier:
            self._replaced = self.path.read_bytes(), self.path.stat()
        self.write(unfinished)

    def write(self, run: Run) -> None:
        write_atomically(self.path, RENDERERS[self.path.suffix.lower()](run))

    def put_back(self) -> None:
        if self._replaced:
            content, stat = self._replaced
            write_atomically(self.path, content)
            os.utime(self.path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
