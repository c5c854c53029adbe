"""A QEMU guest that plays one instance of the sandbox, and the web server that it talks to.

The guest's one network holds only `HOST`, which QEMU maps to this namespace's loopback. It has no
gateway and no name server, and cloud-init has no source of data but a folder on its disk.
"""

from __future__ import annotations

import json
import shutil
import socketserver
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from driver import TOOLS, Json, run

# These are also in the files under guest/. The addresses are reserved for documentation.
NETWORK, HOST, PORT = "192.0.2.0/24", "192.0.2.2", 8080
HOST_URL = f"http://{HOST}:{PORT}"


def from_guest(address: str) -> str:
    return address.replace("127.0.0.1", HOST)


class Host(socketserver.ThreadingTCPServer):
    """Serves the package. The guest also posts to /tell/NAME, and blocks on /wait/NAME."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, package: Path) -> None:
        super().__init__(("127.0.0.1", PORT), Handler)
        self.package = package
        self.requested = False
        self.told: dict[str, str] = {}
        self.gates = {name: threading.Event() for name in ("download", "unlock", "facts")}


class Handler(BaseHTTPRequestHandler):
    server: Host

    def do_GET(self) -> None:
        if self.path.startswith("/wait/"):
            self.server.gates[self.path.removeprefix("/wait/")].wait()
            self.answer(b"")
        elif self.path == f"/{self.server.package.name}":
            self.server.requested = True
            self.server.gates["download"].wait()
            self.answer(self.server.package.read_bytes())
        else:
            self.send_error(404)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.told[self.path.removeprefix("/tell/")] = body.decode()
        self.answer(b"")

    def answer(self, body: bytes) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def serve(package: Path) -> Iterator[Host]:
    with Host(package) as host:
        threading.Thread(target=host.serve_forever, daemon=True).start()
        try:
            yield host
        finally:
            host.shutdown()


def make_disk(disk: Path, machine: Json) -> None:
    kubeconfig = json.loads(machine["kubeconfig"])
    cluster = kubeconfig["clusters"][0]["cluster"]
    cluster.update({"server": from_guest(cluster["server"]), "tls-server-name": "127.0.0.1"})
    identity = {"instance-id": machine["instanceId"], "local-hostname": machine["nodeName"]}
    files = {
        "var/lib/cloud/seed/nocloud/user-data": machine["userData"],
        "var/lib/cloud/seed/nocloud/meta-data": json.dumps(identity),
        "etc/eks/kubeconfig": json.dumps(kubeconfig),
        "etc/drover/agent.env": (
            f"AWS_EC2_METADATA_SERVICE_ENDPOINT={from_guest(machine['metadataUrl'])}\n"
            f"AWS_ENDPOINT_URL={from_guest(machine['awsUrl'])}\n"
        ),
        # debootstrap copied this machine's.
        "etc/resolv.conf": "",
    }
    root = disk.with_name("root")
    run("cp", "--archive", TOOLS / "guest/root", root)
    run("cp", "--recursive", f"{Path(__file__).with_name('guest')}/.", root)
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).unlink(missing_ok=True)
        (root / name).write_text(text)
    run("mke2fs", "-q", "-t", "ext4", "-d", root, disk, "3G")
    shutil.rmtree(root)


def read_console(folder: Path) -> str:
    return (folder / "console.log").read_text(errors="replace")


@contextmanager
def boot(folder: Path, machine: Json, units: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    """Boots the instance's user data, and starts `units` too. The console goes to console.log."""
    disk, qemu, kernels = folder / "disk", TOOLS / "qemu", TOOLS / "guest/root/boot"
    make_disk(disk, machine)
    wanted = ["systemd-networkd.service", "systemd-networkd-wait-online.service", *units]
    kernel_flags = [
        "root=/dev/vda rw console=ttyS0 quiet panic=-1 systemd.journald.forward_to_console=1",
        # A getty would hang up the console under those who write to it.
        "systemd.mask=serial-getty@ttyS0.service",
        # Emulation on a busy machine can overrun the usual 90 s.
        "systemd.default_timeout_start_sec=600",
        *(f"systemd.wants={unit}" for unit in wanted),
    ]
    command: list[str | Path] = [
        qemu / "usr/bin/qemu-system-x86_64",
        *("-L", qemu / "usr/share/qemu", "-L", qemu / "usr/share/seabios"),
        *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"),
        *("-accel", "tcg", "-cpu", "max", "-m", "1024"),
        *("-kernel", next(kernels.glob("vmlinuz-*")), "-initrd", next(kernels.glob("initrd*"))),
        *("-append", " ".join(kernel_flags), "-serial", f"file:{folder / 'console.log'}"),
        *("-drive", f"file={disk},format=raw,if=virtio,cache=unsafe"),
        *("-netdev", f"user,id=net,net={NETWORK},host={HOST},ipv6=off"),
        *("-device", "virtio-net-pci,netdev=net,romfile=", "-device", "virtio-rng-pci"),
    ]
    libraries = qemu / "usr/lib/x86_64-linux-gnu"
    environment = {
        "LD_LIBRARY_PATH": f"{libraries}:{qemu / 'lib/x86_64-linux-gnu'}",
        "QEMU_MODULE_DIR": str(libraries / "qemu"),
    }
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        disk.unlink()
