"""What PyTorch's NCCL backends do with a call: when they connect for it, and which calls it pairs with."""

from __future__ import annotations

from typing import Any

from torch.distributed import distributed_c10d as c10d

BATCHED_TAG = -1  # As in watchdog/wire/calls.h.

# The rewritten backend, of PyTorch 2.16.
REWRITTEN = hasattr(c10d, "ProcessGroupNCCL2")


class Connections:
    """Of one process group. NCCL connects at the first call that needs it, and waits for the peers there."""

    def __init__(self) -> None:
        self.all = False
        self.peers: set[int] = set()

    def transfer(self, peer: int, group: Any) -> tuple[bool, int]:
        """Returns whether the call connects, and the tag to record. NCCL ignores the caller's."""
        batches = getattr(getattr(c10d, "_world", None), "pg_coalesce_state", None)
        if batches is None:
            return False, 0
        # Unless it was given its device at the start, the older backend makes a communicator for each pair of ranks.
        # A batch uses that of the whole group, so its calls pair only with other batches'.
        by_pair = not REWRITTEN and getattr(group, "bound_device_id", None) is None
        batched = group in batches
        connecting = not batched and peer not in self.peers and (by_pair or self.all)
        if not batched:
            self.peers.add(peer)
        self.all |= batched or not by_pair
        return connecting, BATCHED_TAG if batched and by_pair else 0


def may_split(options: Any) -> bool:
    """Whether a group that is made now may be split from the world, for which every rank has to come."""
    bound = getattr(c10d._get_default_group(), "bound_device_id", None)
    return bound is not None and not getattr(options, "lazy_init", False)
