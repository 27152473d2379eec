"""Gathers the licences of what an installation bundles, from the packages that it came from."""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Iterable

from tools.dev.environments import ROOT

# These are compiled into the programs, so no bundled file leads to them.
COMPILED_IN = {"cli11", "inja", "nlohmann_json", "eigen", "libarchive", "cuda-cudart-static_linux-64"}


def write_notices(env: Path, bundled: Iterable[Path], folder: Path) -> None:
    """`bundled` are files of `env`. The folder gets LICENSE, NOTICE and licenses/."""
    wanted = {str(path.resolve().relative_to(env.resolve())) for path in bundled}
    shutil.rmtree(folder / "licenses", ignore_errors=True)
    lines = []
    for path in sorted(env.glob("conda-meta/*.json")):
        package = json.loads(path.read_bytes())
        if package["name"] not in COMPILED_IN and wanted.isdisjoint(package["files"]):
            continue
        info = Path(package["extracted_package_dir"], "info")
        home = json.loads((info / "about.json").read_bytes()).get("home", "")
        lines.append(f"{package['name']} {package['version']}: {package['license']}\n    {home}\n")
        if (info / "licenses").is_dir():
            shutil.copytree(info / "licenses", folder / "licenses" / package["name"])
    (folder / "NOTICE").write_text("".join([(ROOT / "NOTICE").read_text(), "\nIn this build:\n\n", *lines]))
    shutil.copyfile(ROOT / "LICENSE", folder / "LICENSE")
