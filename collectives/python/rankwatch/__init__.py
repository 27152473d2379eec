"""Reductions that tolerate missing keys, and ways to tell rankwatch what a PyTorch job is doing.

Everything here works outside `rankwatch run` too, where `key`, `step` and `note` do nothing until `init`.
Importing this package does not import torch.
"""

from rankwatch._init import init
from rankwatch._labels import key, note, step
from rankwatch._reduce import MissingKeysError, reduce_dict
from rankwatch._reduced import Reduced
from rankwatch._version import __version__ as __version__
from rankwatch._zero_loss import zero_loss

__all__ = ["MissingKeysError", "Reduced", "init", "key", "note", "reduce_dict", "step", "zero_loss"]
