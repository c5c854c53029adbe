#!/usr/bin/env python3
"""Breaks each of drover's guards in turn, and fails unless the simulation notices.

    break_guards.py [GUARD...]   builds once, then runs seeds against each guard until one fails
    break_guards.py --check      only checks that every guard is still where guards.json says

The edits are made to a copy of the tree. In each, BROKEN stands for a condition that holds while
that guard is the one being tried, so one build serves them all and the product has no switch.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SEEDS = 10_000


@dataclass
class Guard:
    name: str
    promise: int
    # Each is a file, text that it holds once, and its replacement, where SAME stands for it.
    edits: list[tuple[str, str, str]]


def edited_files(guards: list[Guard]) -> dict[str, str]:
    files: dict[str, str] = {}
    for guard in guards:
        broken = f'std::env::var_os("DROVER_BREAK").is_some_and(|it| it == "{guard.name}")'
        for path, old, new in guard.edits:
            text = files.get(path) or (ROOT / path).read_text()
            if text.count(old) != 1:
                sys.exit(f"{path} holds {old!r} {text.count(old)} times; correct {guard.name}")
            files[path] = text.replace(old, new.replace("BROKEN", broken).replace("SAME", old))
    return files


def build(files: dict[str, str]) -> Path:
    target = Path(os.environ.get("CARGO_TARGET_DIR") or sys.exit("run `make sim-guards`"))
    copy = target / "guards"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".git", "target", "dist"))
    # With another version and name, nothing built from the copy can pass for the real thing.
    renames = [
        ("Cargo.toml", r'(?m)^(version = "[^"]+)"', r'\1-broken"'),
        ("tests/sim/Cargo.toml", r'"drover-sim"\npath', r'"broken-sim"\npath'),
    ]
    for path, pattern, replacement in renames:
        files[path] = re.sub(pattern, replacement, (ROOT / path).read_text())
    for path, text in files.items():
        (copy / path).write_text(text)
    command = ["cargo", "build", "--offline", "--release", "--workspace", "--bin", "broken-sim"]
    subprocess.run(command, cwd=copy, check=True)
    return target / "release/broken-sim"


def is_caught(simulation: Path, guard: Guard) -> bool:
    command: list[str | Path] = [simulation, f"--seeds={SEEDS}", f"--promise={guard.promise}"]
    environment = {**os.environ, "DROVER_BREAK": guard.name}
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    found = re.search(r"(?m)^seed .*", run.stdout)
    print(f"{guard.name}: {found[0] if found else 'NOT CAUGHT ' + run.stderr[-300:]}", flush=True)
    return found is not None


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    guards = [Guard(**it) for it in json.loads((ROOT / "tests/sim/guards.json").read_text())]
    parser.add_argument("guards", nargs="*", metavar="GUARD")
    parser.add_argument("--check", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.guards) - {it.name for it in guards}:
        sys.exit(f"guards.json has no {', '.join(sorted(unknown))}")
    files = edited_files(guards)
    if arguments.check:
        return
    simulation = build(files)
    chosen = [it for it in guards if it.name in arguments.guards or not arguments.guards]
    if missed := [it.name for it in chosen if not is_caught(simulation, it)]:
        sys.exit(f"the simulation did not notice the loss of: {', '.join(missed)}")


if __name__ == "__main__":
    main()
