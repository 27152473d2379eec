from __future__ import annotations

import re


def plain_names(backend: object) -> str:
    """PyTorch has several backends over NCCL, such as "nccl-lazy". Here each is "nccl"."""
    return re.sub(r"\bnccl[\w-]*", "nccl", str(backend).lower())
