#!/usr/bin/python3
"""Holds dpkg's locks as apt does, until the test says so. flock(1) takes another kind of lock."""

import fcntl
import subprocess

HOST = "http://192.0.2.2:8080"

with open("/var/lib/dpkg/lock-frontend", "w") as frontend, open("/var/lib/dpkg/lock", "w") as own:
    fcntl.lockf(frontend, fcntl.LOCK_EX)
    fcntl.lockf(own, fcntl.LOCK_EX)
    subprocess.run(["curl", "-fsS", "--data", "", f"{HOST}/tell/locked"], check=True)
    subprocess.run(["systemd-notify", "--ready"], check=True)
    subprocess.run(["curl", "-fsS", f"{HOST}/wait/unlock"], check=True)
