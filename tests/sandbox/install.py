#!/usr/bin/env python3
"""Installs what the sandbox runs into drover's cache folder, without root.

    install.py kubernetes    etcd, kube-apiserver, the controllers, the scheduler and kubectl
    install.py moto          moto, for the tests that compare against it
    install.py chart         Helm
    install.py aws           the AWS CLI, for the tests that follow the manual
    install.py deny          cargo-deny
    install.py zig           the linker with which `make packages` builds for an old glibc
    install.py cfn-lint      the checker of CloudFormation templates

Each tool gets a folder of its own. A stamp naming the pinned versions is written last, so a run
that was interrupted is simply done again, and a finished one is not.
"""

from __future__ import annotations

import argparse
import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

KUBERNETES = ["kubernetes-server==1.34.3", "kubernetes-client==1.34.3", "etcd==3.4.16"]
CONTROL_PLANE = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"]
CONDA = {
    "kubernetes": KUBERNETES,
    "chart": ["kubernetes-helm==4.2.0"],
    "deny": ["cargo-deny==0.19.0"],
    "terraform": ["opentofu==1.11.5", "terraform-provider-aws==6.46.0"],
}
RATTLER = ["py-rattler==0.30.0"]
# moto's "server" extra is several times the size, for services that drover never calls.
MOTO = ["moto[ec2,events,ssm]==5.2.7", "flask>=3,<4", "flask-cors>=5,<7"]
PYPI = {
    "aws": ["awscli==1.46.3"],
    "moto": MOTO,
    "cfn-lint": ["cfn-lint==1.51.0"],
    "zig": ["cargo-zigbuild==0.24.1", "ziglang==0.17.1"],
}
# tools.rs looks for this file.
STAMP = "installed"


def tools_folder() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("DROVER_CACHE_DIR") or caches / "drover").absolute() / "tools"


def say(text: str) -> None:
    print(f"sandbox set-up: {text}", file=sys.stderr, flush=True)


def run(doing: str, fix: str, command: list[str | Path]) -> None:
    say(doing)
    status = subprocess.run(command, check=False).returncode
    if status != 0:
        sys.exit(f"sandbox set-up: failed while {doing} (exit status {status}); {fix}")


def make_virtualenv(folder: Path, packages: list[str]) -> None:
    run(
        f"making a virtualenv in {folder}",
        "Python needs its venv module, which Debian and Ubuntu package as python3-venv",
        [sys.executable, "-m", "venv", folder],
    )
    run(
        f"installing {', '.join(packages)} from PyPI",
        "check that pip reaches PyPI and that Python is 3.10 or later, then run this again",
        [folder / "bin/python", "-m", "pip", "install", "--quiet", *packages],
    )


def install_conda(folder: Path, programs: list[str]) -> None:
    installer = folder.with_name("rattler")
    ensure(installer, RATTLER, lambda: make_virtualenv(installer, RATTLER))
    run(
        f"installing {', '.join(CONDA[folder.name])} from conda-forge (up to 120 MB)",
        f"check the network and run this again, or put {', '.join(programs)} on PATH",
        [installer / "bin/python", __file__, "--conda-prefix", folder, folder.name],
    )


async def install_from_conda_forge(prefix: Path) -> None:
    """Runs in the virtualenv that holds py-rattler."""
    import rattler  # type: ignore[import-not-found, unused-ignore]

    downloads = prefix.with_name("downloads")
    records = await rattler.solve(
        ["conda-forge"],
        CONDA[prefix.name],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    say(f"downloading and unpacking {len(records)} packages")
    await rattler.install(records, prefix, cache_dir=downloads / "packages")
    shutil.rmtree(downloads)


def ensure(folder: Path, pins: list[str], install: Callable[[], None]) -> None:
    stamp, wanted = folder / STAMP, "\n".join(pins)
    if stamp.exists() and stamp.read_text() == wanted:
        say(f"{folder.name} is already in {folder}")
        return
    stamp.unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    install()
    stamp.write_text(wanted)
    say(f"{folder.name} is ready")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tools", nargs="+", choices=[*CONDA, *PYPI])
    parser.add_argument("--conda-prefix", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.conda_prefix:
        asyncio.run(install_from_conda_forge(arguments.conda_prefix))
        return

    tools = tools_folder()
    tools.mkdir(parents=True, exist_ok=True)
    with (tools / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        kubernetes = tools / "kubernetes"
        if "kubernetes" in arguments.tools:
            if not kubernetes.exists() and all(map(shutil.which, CONTROL_PLANE)):
                say("using the etcd and Kubernetes binaries on PATH")
            else:
                ensure(kubernetes, KUBERNETES, lambda: install_conda(kubernetes, CONTROL_PLANE))
        for name, program in [("chart", "helm"), ("deny", "cargo-deny"), ("terraform", "tofu")]:
            if name in arguments.tools:
                ensure(tools / name, CONDA[name], partial(install_conda, tools / name, [program]))
        for name, pins in PYPI.items():
            if name in arguments.tools:
                ensure(tools / name, pins, partial(make_virtualenv, tools / name, pins))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("sandbox set-up: interrupted; run it again to finish")
    except OSError as error:
        sys.exit(f"sandbox set-up: {error}; DROVER_CACHE_DIR chooses another cache folder")
