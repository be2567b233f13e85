"""Refuse work that cannot fit in memory, before it starts."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from bayes_irl.errors import InputError

MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, for cgroup v2 and v1: the limit, the use, and the prefix of a group's totals.
FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
# Work this small is over in a few times what it takes to ask the system.
SLIGHT_BYTES = 20_000_000


def require_memory(values: float, what: str, remedy: str) -> None:
    """Raise unless `values` float64 numbers fit in the memory that is free now."""
    if (needed := 8 * values) < SLIGHT_BYTES:
        return
    if needed > (free := min([psutil.virtual_memory().available, *_room_in_cgroups()])):
        raise InputError(
            f"{what} would need about {needed / 1e9:,.2f} GB of memory, and {free / 1e9:,.2f} GB "
            f"is free. {remedy}"
        )


def keep_freed_memory() -> None:
    """Spare the page faults that take a sixth of a small fit's time.

    glibc hands freed memory back to the system once it exceeds twice the largest block freed so
    far, up to 32 MB. This block is never touched, so it costs nothing.
    """
    np.empty(30_000_000, np.uint8)


def _room_in_cgroups() -> Iterator[int]:
    """Bytes left under each limit on this process, as a container or a batch job sets them."""
    with suppress(OSError):  # Only Linux has them.
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            for controller in FILES.keys() & controllers.split(","):
                # A parent's limit binds too, and a container may see its own group as the root.
                for folder in (group, *group.parents):
                    with suppress(OSError, ValueError):  # Not mounted, or "max" for no limit.
                        yield _room(CGROUPS / controller / folder, *FILES[controller])


def _room(folder: Path, limit: str, use: str, prefix: str) -> int:
    room = int((folder / limit).read_text()) - int((folder / use).read_text())
    # Cached files count as used, but are dropped on demand.
    with suppress(OSError):
        stats = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        room += sum(int(stats.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
    return max(room, 0)
