import mmap
import platform
import sys
from pathlib import Path

import pytest

from pytest_attn_conformance.running import economy

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="counts Linux's pages")


def test_deep_calls_with_stack_room_touch_no_new_pages():
    import resource

    def descend(depth):
        return depth and descend(depth - 1)

    def page_faults():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(200):
            descend(600)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    assert economy.with_stack_room(page_faults) < 100
    if sys.version_info < (3, 13):
        assert page_faults() > 200


def test_freed_memory_goes_back_only_once_the_process_has_been_large(monkeypatch):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    def returned(limit):
        monkeypatch.setattr(economy, "TRIM_ABOVE", limit)
        before = resident()
        economy.return_free_memory()
        return before - resident()

    blocks = [b"x" * 50_000 for _ in range(2000)]
    del blocks[::2]
    assert returned(10**15) < 10**7 < returned(0)
