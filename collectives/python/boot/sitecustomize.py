"""`rankwatch run` puts this folder first on PYTHONPATH, so every Python of a job runs this file.

It must parse in any Python, and so defines no function.
"""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
if sys.version_info >= (3, 8):  # noqa: UP036
    import _rankwatch_boot

    _rankwatch_boot.wait_for_torch()

# Now run the sitecustomize that this one hides. If there is none, Python expects this ImportError.
sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _folder]
_this = sys.modules.pop("sitecustomize")
import sitecustomize  # noqa: E402, F401
