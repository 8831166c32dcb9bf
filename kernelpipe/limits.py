"""How many cores and how much memory this process may use."""

import math
import os
import re
import resource
from collections.abc import Iterator
from decimal import Decimal
from functools import cache
from pathlib import Path

from kernelpipe.errors import InputError

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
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
    """The cores left to this process by its affinity, and by any container's or service's quota."""
    cores = [os.process_cpu_count() or 1]
    for group in _control_groups("cpu"):
        quota = _numbers(group, "cpu.max") or _numbers(
            group, "cpu.cfs_quota_us", "cpu.cfs_period_us"
        )
        if len(quota) == 2:
            cores.append(math.ceil(quota[0] / quota[1]))
    return min(cores)


@cache
def available_memory() -> int:
    """The machine's memory in bytes, or the lowest limit that a container, Slurm or systemd sets.

    Dask's own function sees only the root control group, and is slow to import.
    """
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits.append(resource.getrlimit(resource.RLIMIT_RSS)[0])
    for group in _control_groups("memory"):
        limits += _numbers(group, "memory.max", "memory.high", "memory.limit_in_bytes")
    return min(limit for limit in limits if limit > 0)


def memory_budget(memory_limit: float | str = "auto") -> int:
    """The bytes that a process may work in: the user's limit, or a quarter of the memory."""
    if memory_limit == "auto":
        return available_memory() // 4
    return min(parse_bytes(memory_limit), available_memory())


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and those above it, in version 1 or 2."""
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, own = _CGROUPS / (controllers and controller), Path(name.lstrip("/"))
            yield from (root / group for group in (own, *own.parents))


def _numbers(group: Path, *files: str) -> list[int]:
    """The numbers in a control group's files. "max" and -1, which mean no limit, are skipped."""
    words = " ".join(_text(group / name) for name in files).split()
    return [int(word) for word in words if word.isdigit()]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
