"""What PyTorch's NCCL backends do with a call: when they drop it, capture it or connect for it."""

from __future__ import annotations

from typing import Any

from torch.distributed import distributed_c10d as c10d

from rankwatch._hook.guard import capturing
from rankwatch._hook.recorder import Launch, Operation, Signature

BATCHED_TAG = -1  # As in proto/calls.h.

# The rewritten backend, of PyTorch 2.16.
REWRITTEN = hasattr(c10d, "ProcessGroupNCCL2")


class Connections:
    """Of one process group. NCCL connects at the first call that needs it, and waits for the peers there."""

    def __init__(self) -> None:
        self.all = False
        self.peers: set[int] = set()

    def collective(self, signature: Signature) -> Launch:
        # NCCL drops an empty collective, so its peers' next call does not pair with it. An all-to-all is made of
        # sends and receives, and one rank may have none while others do.
        empty = signature.data_type != 0 and signature.elements == 0 and not signature.by_peer
        connecting, self.all = not self.all, True
        return Launch(True, empty and signature.operation != Operation.ALL_TO_ALL, capturing(), connecting)

    def transfer(self, peer: int, group: Any) -> tuple[Launch, int]:
        """Also returns the tag to record. NCCL ignores the caller's."""
        batches = getattr(getattr(c10d, "_world", None), "pg_coalesce_state", None)
        if group is None or batches is None:
            return Launch(True, captured=capturing()), 0
        # Unless it was given its device at the start, the older backend makes a communicator for each pair of ranks.
        # A batch uses that of the whole group, so its calls pair only with other batches'.
        by_pair = not REWRITTEN and getattr(group, "bound_device_id", None) is None
        batched = group in batches
        connecting = not batched and peer not in self.peers and (by_pair or self.all)
        if not batched:
            self.peers.add(peer)
        self.all |= batched or not by_pair
        return Launch(True, False, capturing(), connecting), BATCHED_TAG if batched and by_pair else 0


def may_split(options: Any) -> bool:
    """Whether a group that is made now may be split from the world, for which every rank has to come."""
    bound = getattr(c10d._get_default_group(), "bound_device_id", None)
    return bound is not None and not getattr(options, "lazy_init", False)
