"""The command line of `./dev`."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from pathlib import Path

from tools.dev import bazel
from tools.dev.archives import gpu_bundle, wheel
from tools.dev.bench import BENCHMARKS, bench
from tools.dev.environments import ROOT, environment
from tools.dev.fuzz import TARGETS, fuzz
from tools.dev.install import install
from tools.dev.lint import lint
from tools.dev.sanitize import SANITIZERS, sanitize
from tools.dev.testing import test

EXAMPLES = {
    "test": "tests/test_doctor.py",
    "lint": "--fix",
    "bench": "step",
    "sanitize": "thread",
    "fuzz": "trace --seconds=60",
    "install": "~/.local",
}


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="./dev", description="Each command installs and builds what it needs.", epilog="Example: ./dev example"
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("example", help="run the README's PyTorch job under rankwatch")
    commands.add_parser("demo", help="show the hang being caught in the built-in trainer, then the fixed run")
    commands.add_parser("test", help="run every test; with arguments, run pytest alone with them")
    commands.add_parser("lint", help="check format, lint and types").add_argument(
        "--fix", action="store_true", help="reformat files instead"
    )
    commands.add_parser("bench", help="run the benchmarks, or one").add_argument("name", nargs="?", choices=BENCHMARKS)
    commands.add_parser("sanitize", help="run tests under the sanitizers, or one").add_argument(
        "name", nargs="?", choices=SANITIZERS
    )
    fuzzing = commands.add_parser("fuzz", help="fuzz the readers, or one")
    fuzzing.add_argument("name", nargs="?", choices=TARGETS)
    fuzzing.add_argument("--seconds", type=int, default=600, help="how long (default: %(default)s)")
    commands.add_parser("install", help="install under PREFIX").add_argument("prefix", type=Path, metavar="PREFIX")
    for name, text in (("wheel", "build the wheel"), ("gpu-bundle", "pack the check to run on a machine with a GPU")):
        commands.add_parser(name, help=text).add_argument(
            "--out", type=Path, default=ROOT / "dist", metavar="DIR", help="where to put it (default: dist)"
        )
    commands.add_parser("bazel", help="run Bazel, as in `./dev bazel test //watchdog/...`", add_help=False)
    for name, command in commands.choices.items():
        command.epilog = f"Example: ./dev {name} {EXAMPLES.get(name, '')}"
    args, rest = parser.parse_known_args()
    if rest and args.command not in ("test", "bazel"):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    try:
        return _run(args, rest)
    except subprocess.CalledProcessError as error:
        print(f"dev: {Path(error.cmd[0]).name} failed with status {error.returncode}", file=sys.stderr)
    except (OSError, RuntimeError) as error:
        print(f"dev: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 1


def _run(args: argparse.Namespace, rest: list[str]) -> int:
    if args.command == "test":
        return test(rest)
    if args.command == "lint":
        return lint(args.fix)
    if args.command == "bench":
        return bench(args.name)
    if args.command == "sanitize":
        return sanitize(args.name)
    if args.command == "fuzz":
        return fuzz(args.name, args.seconds)
    if args.command == "bazel":
        return bazel.run(*(rest or ["help"])).returncode
    if args.command == "install":
        install(args.prefix.resolve())
        print(f"installed in {args.prefix}; put {args.prefix.resolve() / 'bin'} on PATH")
        return 0
    if args.command in ("wheel", "gpu-bundle"):
        made = (wheel if args.command == "wheel" else gpu_bundle)(args.out.resolve())
        print(f"made {made} ({made.stat().st_size / 1e6:.1f} MB)")
        return 0
    install(ROOT / "build")
    if args.command == "demo":
        return subprocess.run([ROOT / "build/bin/rankwatch", "demo"], check=False).returncode
    torchrun = [f"{environment('torch')}/bin/torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    return subprocess.run(
        [ROOT / "build/bin/rankwatch", "run", "--", *torchrun, ROOT / "examples/missing_loss_keys.py"],
        env={"GLOO_SOCKET_IFNAME": "lo", **os.environ},
        check=False,
    ).returncode
