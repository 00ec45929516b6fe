"""Who may read a file that we rewrite."""

import os
import stat
from pathlib import Path

import pytest

from pytest_attn_conformance.files import write_atomically


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444, 0o755], ids=oct)
def test_a_rewritten_file_keeps_its_mode(tmp_path, mode):
    write_atomically(path := tmp_path / "counts.json", "old")
    assert stat.S_IMODE(path.stat().st_mode) == 0o644
    path.chmod(mode)
    (link := tmp_path / "link").symlink_to(path)
    write_atomically(link, "new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)


def test_the_new_content_is_private_from_the_start(tmp_path, monkeypatch):
    (path := tmp_path / "counts.json").touch(0o600)
    modes, real = [], os.open

    def spy(*arguments):
        descriptor = real(*arguments)
        modes.append(stat.S_IMODE(os.fstat(descriptor).st_mode))
        return descriptor

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", spy)
        write_atomically(path, "new")
    assert modes == [0o600]


def test_a_group_that_cannot_be_kept_passes_its_access_to_no_other(tmp_path, monkeypatch):
    (path := tmp_path / "counts.json").touch(0o640)
    real, asked = Path.stat, []

    def in_another_group(self, **options):
        found = real(self, **options)
        return os.stat_result((*found[:5], found.st_gid + (self == path), *found[6:]))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "stat", in_another_group)
        patch.setattr(os, "chown", lambda _, owner, group: asked.append(group))
        write_atomically(path, "new")
    assert path.stat().st_gid + 1 in asked and stat.S_IMODE(path.stat().st_mode) == 0o600
