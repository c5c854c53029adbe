"""Boots the user data that the coordinator sent to EC2, under real cloud-init and systemd.

The guest is Debian, with stand-ins for nodeadm and bootstrap.sh. The sandbox registers its Node,
which must stay closed until the agent that the user data installs has reported, and then open.
`make test-boot` runs this, in namespaces that have only loopback.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from driver import (
    REPOSITORY,
    Failure,
    Json,
    Sandbox,
    condition,
    deployment,
    empty_folder,
    node_class,
    pool,
    require,
    run,
    say,
    start_sandbox,
    wait_for,
)
from virtual_machine import HOST_URL, Host, boot, from_guest, read_console, serve

STARTING = "drover.dev/starting"
# How long dpkg stays locked after the install first meets the lock, as if by unattended-upgrades.
LOCK_SECONDS = 20
# Less than the coordinator's --start-timeout, after which it would terminate the instance.
BOOT_SECONDS = 840


@dataclass(frozen=True)
class Case:
    alias: str
    package: str
    unit_file: str
    # The stand-in that joins the cluster. User data calls bootstrap.sh, and the image starts nodeadm.
    joiner: str
    locks_dpkg: bool


CASES = {
    "deb": Case(
        alias="ubuntu2404@latest",
        package="drover-agent_*.deb",
        unit_file="/lib/systemd/system/drover-agent.service",
        joiner="bootstrap.sh",
        locks_dpkg=True,
    ),
    "executable": Case(
        alias="al2023@latest",
        package="drover-agent",
        unit_file="/etc/systemd/system/drover-agent.service",
        joiner="nodeadm",
        locks_dpkg=False,
    ),
}


def agent_address() -> str | None:
    """The class needs it before there is an instance to ask about. Only the coordinator uses UDP."""
    sockets = run("ss", "--no-header", "--listening", "--udp", "--numeric").splitlines()
    return sockets[0].split()[3] if len(sockets) == 1 else None


def make_class(case: Case, package: Path) -> Json:
    script = "#!/bin/sh\necho OwnScript=ran >>/run/facts\n"
    if case.locks_dpkg:
        script += "systemctl start hold-dpkg-lock.service\n"
    source = {
        "url": f"{HOST_URL}/{package.name}",
        "sha256": hashlib.sha256(package.read_bytes()).hexdigest(),
    }
    address = wait_for("the coordinator to listen for agents", agent_address)
    return node_class(
        "default",
        case.alias,
        userData=script,
        node={
            "sysctls": {"net.core.somaxconn": "4321"},
            "files": [
                {
                    "path": "/usr/local/bin/hook",
                    "mode": "0755",
                    "content": "#!/bin/sh\necho Hook=ran >>/run/facts\n",
                }
            ],
            "hooks": [{"name": "test", "manifest": "Type=oneshot\nExecStart=/usr/local/bin/hook"}],
        },
        agent={
            "packages": {"amd64": source},
            "settings": {"coordinator": {"address": from_guest(address)}},
        },
    )


def signs_of_opening(sandbox: Sandbox) -> dict[str, bool]:
    nodes, claims = sandbox.get("nodes"), sandbox.claims()
    require(len(nodes) == len(claims) == 1, "the coordinator has given up on the node")
    taints = [taint["key"] for taint in nodes[0]["spec"].get("taints", [])]
    return {
        "the claim is Running": claims[0]["phase"] == "Running",
        f"the Node has lost {STARTING}": STARTING not in taints,
        "the pod runs": bool(sandbox.running_pods("web")),
    }


def follow_boot(case: Case, sandbox: Sandbox, host: Host, qemu: subprocess.Popen[bytes]) -> None:
    def check_guest() -> None:
        require(qemu.poll() is None, "the guest has stopped")
        if result := host.told.get("cloud-init"):
            errors = json.loads(result)["v1"]["errors"]
            require(not errors, f"cloud-init failed: {errors}")

    def require_closed() -> None:
        check_guest()
        signs = [sign for sign, seen in signs_of_opening(sandbox).items() if seen]
        require(not signs, f"before there is an agent, {' and '.join(signs)}")

    def is_requested() -> bool:
        require_closed()
        require("cloud-init" not in host.told, "cloud-init has ended without fetching the agent")
        return host.requested

    def has_met_lock() -> bool:
        require_closed()
        return "locked by another process" in read_console(sandbox.folder)

    def is_open() -> bool:
        check_guest()
        return "cloud-init" in host.told and all(signs_of_opening(sandbox).values())

    # The download waits at its gate, so until that opens the guest cannot have an agent.
    wait_for("the guest to ask for the agent", is_requested, BOOT_SECONDS)
    require_closed()
    host.gates["download"].set()
    say("the guest fetches the agent, and its Node is Ready and still closed")
    if case.locks_dpkg:
        require("locked" in host.told, "the class's own script has not locked dpkg")
        wait_for("the install to meet the lock", has_met_lock)
        release = time.monotonic() + LOCK_SECONDS
        while time.monotonic() < release:
            require_closed()
            time.sleep(1)
        host.gates["unlock"].set()
        say("dpkg is unlocked")
    wait_for("cloud-init to end and the node to open", is_open)
    say("the claim is Running, the taint is gone and the pod runs")


def check_agent(case: Case, sandbox: Sandbox, host: Host, instance: str) -> None:
    def has_called(action: str) -> bool:
        calls = [call for call in sandbox.calls() if call["instance"] == instance]
        return any(call["action"] == action and not call["error"] for call in calls)

    require(has_called("GetCallerIdentity"), "the agent has not enrolled with its instance's role")
    wait_for("the agent to read the queue", lambda: has_called("ReceiveMessage"))
    wait_for(
        "the agent to write to its Node",
        lambda: condition(sandbox.get("nodes")[0], "KernelDeadlock") == "False",
    )
    host.gates["facts"].set()
    told = wait_for("the guest to describe itself", lambda: host.told.get("facts"))
    facts = dict(line.split("=", 1) for line in told.splitlines())
    expected = {
        "ActiveState": "active",
        "UnitFileState": "enabled",
        "NRestarts": "0",
        "FragmentPath": case.unit_file,
        "Joiner": case.joiner,
        "OwnScript": "ran",
        "Hook": "ran",
        "Somaxconn": "4321",
    }
    require(facts == expected, f"the guest says {facts}, and should say {expected}")
    say("the agent runs under its unit, and the class's settings are in force")


def test(name: str, binaries: Path, packages: Path) -> None:
    case, folder = CASES[name], empty_folder(f"test-boot/{name}")
    package = next(packages.glob(case.package))
    say(f"== {package.name} in the user data of {case.alias}")
    with start_sandbox(binaries, folder, "--no-agents") as sandbox, serve(package) as host:
        sandbox.apply(
            make_class(case, package),
            pool("web", "default", "on-demand", ["m5.large"]),
            deployment("web", {"cpu": "1"}),
        )
        node = wait_for(
            "a Node to be Ready",
            lambda: [it for it in sandbox.get("nodes") if condition(it, "Ready") == "True"],
        )[0]
        machine = json.loads(sandbox.command("machine", node["metadata"]["name"]))
        say(f"booting {machine['instanceId']}")
        units = ["report.service", *(["nodeadm.service"] if case.joiner == "nodeadm" else [])]
        with boot(folder, machine, units) as qemu:
            try:
                follow_boot(case, sandbox, host, qemu)
                check_agent(case, sandbox, host, machine["instanceId"])
            except Failure:
                console = read_console(folder).splitlines()
                print("the guest's console:", *console[-60:], sep="\n  ", file=sys.stderr)
                raise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the folder of drover's binaries")
    parser.add_argument("--only", choices=CASES)
    arguments = parser.parse_args()
    interfaces = [name for _, name in socket.if_nameindex()]
    require(interfaces == ["lo"], "the guest could reach this network; run `make test-boot`")

    binaries, packages = arguments.binaries.absolute(), empty_folder("test-boot/packages")
    built, stripped = binaries / "drover-agent", packages / "drover-agent"
    run("strip", "-o", stripped, built)
    run(REPOSITORY / "packaging/linux/build.sh", stripped, built, packages)
    for name in [arguments.only] if arguments.only else CASES:
        test(name, binaries, packages)
    say("passed")


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(f"test-boot: {failure}")
