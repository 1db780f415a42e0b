"""Which rank of which job this process is."""

from __future__ import annotations

import os
import zlib

from mindspore import communication

from ..._session import Group


def is_scheduler() -> bool:
    """msrun runs the script once more, in a process that only introduces the workers to each other."""
    return os.environ.get("MS_ROLE") == "MS_SCHED"


def find_group() -> Group | None:
    port = os.environ.get("MS_SCHED_PORT", "")
    job = f"{zlib.crc32(port.encode()):x}" if port else ""
    if communication.GlobalComm.INITED:
        return Group(communication.get_rank(), communication.get_group_size(), job)
    rank, size = os.environ.get("RANK_ID", ""), os.environ.get("MS_WORKER_NUM", "")
    return Group(int(rank), int(size), job) if rank.isdigit() and size.isdigit() and int(rank) < int(size) else None
