"""How many cores and how much memory this process may use."""

import os
import re
from decimal import Decimal
from functools import cache
from pathlib import Path

from kernelpipe.errors import InputError

_SIZE = re.compile(r"\s*(\d+\.?\d*(?:e\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_bytes(size: str | float) -> int:
    """A number of bytes from a number, or from text such as "2GB" or "512 MiB"."""
    match = _SIZE.fullmatch(str(size))
    if match is None or float(match[1]) == 0:
        raise InputError(f'"{size}" is not a size. Give a positive number of bytes, or "2GB".')
    power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def format_bytes(count: float) -> str:
    """A number of bytes in the unit that suits it."""
    for power, unit in enumerate(["B", "kB", "MB", "GB", "TB", "PB"]):
        if count < 999.5 * 1000**power:
            return f"{count / 1000**power:.3g} {unit}"
    return f"{Decimal(count):.1e} B"


@cache
def available_cores() -> int:
    """The cores left to this process by its affinity and its container's quota."""
    cores = os.process_cpu_count() or 1
    quota = _cgroup("cpu.max") or _cgroup("cpu/cpu.cfs_quota_us") + _cgroup("cpu/cpu.cfs_period_us")
    return min(cores, -(-quota[0] // quota[1])) if len(quota) == 2 else cores


@cache
def available_memory() -> int:
    """The machine's memory in bytes, or its container's limit if that is lower."""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *_cgroup("memory.max"), *_cgroup("memory/memory.limit_in_bytes")])


def _cgroup(name: str) -> list[int]:
    """The numbers in a control group's file. "No limit" is never written as one."""
    try:
        words = Path("/sys/fs/cgroup", name).read_text().split()
    except OSError:
        return []
    return [int(word) for word in words if word.isdigit()]
