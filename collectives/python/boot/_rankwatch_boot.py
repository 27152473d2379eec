"""Installs rankwatch's hook when torch has been imported, and costs next to nothing until then."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # Importing typing would slow every Python down.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any, Sequence


def wait_for_torch() -> None:
    if "RANKWATCH_AGENT" in os.environ:
        sys.meta_path.insert(0, _Finder())


class _Finder:
    """Lets the other finders find torch, and adds to what their loader does."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "torch":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is not None and spec.origin is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, finder: _Finder) -> None:
        self._loader = loader
        self._finder = finder

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if self._finder not in sys.meta_path:
            return
        sys.meta_path.remove(self._finder)
        try:
            from rankwatch._hook import install

            install()
        except Exception as error:
            print(f"rankwatch: cannot watch PyTorch in process {os.getpid()}: {error!r}", file=sys.stderr)
