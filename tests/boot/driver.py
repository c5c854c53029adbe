"""Drives `drover-sandbox` and its cluster, for the tests that are written in Python."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

Json = Any
T = TypeVar("T")

CACHE = Path(
    os.environ.get("DROVER_CACHE_DIR")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "drover"
).absolute()
TOOLS = CACHE / "tools"
REPOSITORY = Path(__file__).resolve().parents[2]
# Long enough for a machine whose cores are busy with a build.
PATIENCE = 300
# No proxy and no credentials of the caller's reach a child.
ENVIRONMENT = {
    "PATH": f"{TOOLS / 'kubernetes/bin'}:{os.environ['PATH']}",
    "DROVER_CACHE_DIR": str(CACHE),
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
}
STARTED = time.monotonic()


class Failure(Exception):
    """The test has failed, for the reason given."""


def say(text: str) -> None:
    print(f"{time.monotonic() - STARTED:4.0f} s  {text}", flush=True)


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failure(otherwise)


def run(*command: str | Path, stdin: str = "") -> str:
    done = subprocess.run(
        command, input=stdin, capture_output=True, text=True, env=ENVIRONMENT, check=False
    )
    require(done.returncode == 0, f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def wait_for(what: str, check: Callable[[], T | None], seconds: float = PATIENCE) -> T:
    """Returns the first result of `check` that is true."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        require(time.monotonic() < deadline, f"waited {seconds:.0f} s for {what}")
        time.sleep(1)
    return result


def empty_folder(name: str) -> Path:
    folder = CACHE / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


class Sandbox:
    def __init__(self, binaries: Path, folder: Path) -> None:
        self.folder = folder
        self.program: list[str | Path] = [binaries / "drover-sandbox", "--dir", folder]

    def command(self, *words: str) -> str:
        return run(*self.program, *words)

    def calls(self) -> list[Json]:
        return list(json.loads(self.command("calls")))

    def kubectl(self, *words: str, stdin: str = "") -> str:
        files = [f"--kubeconfig={self.folder}/kubeconfig", f"--cache-dir={self.folder}/kubectl"]
        return run("kubectl", *files, *words, stdin=stdin)

    def apply(self, *objects: Json) -> None:
        items = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("apply", "--filename=-", stdin=json.dumps(items))

    def get(self, kind: str) -> list[Json]:
        return list(json.loads(self.kubectl("get", kind, "--output=json"))["items"])

    def claims(self) -> list[Json]:
        """The status of each NodeClaim."""
        return [claim.get("status", {}) for claim in self.get("nodeclaims.drover.dev")]

    def running_pods(self, app: str) -> list[Json]:
        return [
            pod
            for pod in self.get("pods")
            if pod["metadata"]["labels"]["app"] == app and pod["status"]["phase"] == "Running"
        ]


@contextmanager
def start_sandbox(binaries: Path, folder: Path, *flags: str) -> Iterator[Sandbox]:
    """After a failure it prints the sandbox's state, and keeps the logs in `folder`."""
    sandbox, log = Sandbox(binaries, folder), folder / "sandbox.log"
    command = [*sandbox.program, "up", "--foreground", *flags]
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=ENVIRONMENT)

    def is_up() -> bool:
        require(process.poll() is None, f"the sandbox did not start:\n{log.read_text()}")
        return str(folder / "kubeconfig") in log.read_text()

    try:
        wait_for("the sandbox to start", is_up)
        try:
            yield sandbox
        except Failure:
            shutil.copytree(folder / "logs", folder / "kept-logs")
            print(sandbox.command("show"), f"The logs are in {folder}.", sep="\n", file=sys.stderr)
            raise
        sandbox.command("down")
    finally:
        process.terminate()
        process.wait()


def condition(resource: Json, kind: str) -> str | None:
    conditions = resource.get("status", {}).get("conditions", [])
    return next((it["status"] for it in conditions if it["type"] == kind), None)


def node_class(name: str, alias: str, **spec: Json) -> Json:
    discovered = [{"tags": {"drover.dev/discovery": "sandbox"}}]
    return {
        "apiVersion": "drover.dev/v1",
        "kind": "EC2NodeClass",
        "metadata": {"name": name},
        "spec": {
            "role": "node",
            "amiSelectorTerms": [{"alias": alias}],
            "subnetSelectorTerms": discovered,
            "securityGroupSelectorTerms": discovered,
            **spec,
        },
    }


def pool(name: str, class_name: str, capacity: str, types: Sequence[str], **spec: Json) -> Json:
    wanted = {"karpenter.sh/capacity-type": [capacity], "node.kubernetes.io/instance-type": types}
    node = {
        "nodeClassRef": {"group": "drover.dev", "kind": "EC2NodeClass", "name": class_name},
        "requirements": [{"key": key, "operator": "In", "values": wanted[key]} for key in wanted],
    }
    return {
        "apiVersion": "drover.dev/v1",
        "kind": "NodePool",
        "metadata": {"name": name},
        "spec": {"template": {"metadata": {"labels": {"pool": name}}, "spec": node}, **spec},
    }


def deployment(name: str, limits: Mapping[str, str]) -> Json:
    """One pod, for the pool of the same name."""
    container = {"name": "main", "image": "example.invalid/app", "resources": {"limits": limits}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": {"app": name}},
                "spec": {"nodeSelector": {"pool": name}, "containers": [container]},
            },
        },
    }
