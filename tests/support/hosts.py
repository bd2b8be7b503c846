"""Separate hosts on this machine: each has its own network, processes and disk.

It takes root and `ip`.
"""

import os
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import psutil

from tests.support.servers import BIN, ROOT, running, wait_for

BRIDGE, GATEWAY = "raygest0", "10.213.0.1"
DISK = "/mnt"  # On each host, a file system that no other has.


def ip(*arguments):
    subprocess.run(["ip", *map(str, arguments)], check=True)


@dataclass
class Host:
    address: str
    process: psutil.Process  # The first in its namespaces.
    variables: dict

    def command(self, *arguments):
        enter = [
            "nsenter",
            f"--target={self.process.pid}",
            "--net",
            "--mount",
            "--pid",
            f"--wd={ROOT}",
        ]
        return [
            *enter,
            "env",
            *(f"{name}={value}" for name, value in self.variables.items()),
            *map(str, arguments),
        ]

    def run(self, *arguments):
        return subprocess.run(self.command(*arguments), capture_output=True, text=True)

    def received_bytes(self):
        with open(f"/proc/{self.process.pid}/net/dev") as table:
            return next(int(line.split()[1]) for line in table if line.strip().startswith("eth0:"))

    def training_workers(self):
        here = os.readlink(f"/proc/{self.process.pid}/ns/net")
        workers = (process for process in psutil.process_iter() if "RayTrainW" in _name(process))
        return [worker for worker in workers if os.readlink(f"/proc/{worker.pid}/ns/net") == here]


@contextmanager
def bridge():
    ip("link", "add", BRIDGE, "type", "bridge")
    try:
        ip("address", "add", f"{GATEWAY}/24", "dev", BRIDGE)
        ip("link", "set", BRIDGE, "up")
        yield
    finally:
        ip("link", "delete", BRIDGE)


@contextmanager
def ray_hosts(folder, variables, *options):
    """A Ray node for each list of options, the first being the head.

    They have no route beyond the bridge.
    """
    variables = variables | {"HOME": DISK, "TMPDIR": DISK, "PATH": f"{BIN}:{os.environ['PATH']}"}
    variables |= {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": "a-token-of-the-tests",
        "RAY_ADDRESS": "10.213.0.2:6379",
    }
    boot = (
        f"mount -t tmpfs disk {DISK} && echo {{}} > {DISK}/ray_bootstrap_config.yaml "
        "&& exec sleep infinity"
    )
    with ExitStack() as stack:
        hosts = []
        for number, own in enumerate(options, 2):
            log = folder / f"host{number}.log"
            outer = stack.enter_context(
                running(
                    [
                        "unshare",
                        "--net",
                        "--pid",
                        "--fork",
                        "--kill-child",
                        "--mount-proc",
                        "sh",
                        "-c",
                        boot,
                    ],
                    log,
                )
            )
            (first,) = wait_for(
                lambda outer=outer: [
                    c for c in psutil.Process(outer.pid).children() if _name(c) == "sleep"
                ]
            )
            host = Host(f"10.213.0.{number}", first, variables)
            ip(
                "link",
                "add",
                f"raygest{number}",
                "master",
                BRIDGE,
                "up",
                "type",
                "veth",
                "peer",
                "eth0",
                "netns",
                first.pid,
            )
            host.run(
                "sh",
                "-ec",
                f"ip address add {host.address}/24 dev eth0; "
                "ip link set eth0 up; ip link set lo up",
            ).check_returncode()
            role = "--address=10.213.0.2:6379" if hosts else "--head"
            stack.enter_context(
                running(
                    host.command(
                        "ray", "start", "--block", role, f"--node-ip-address={host.address}", *own
                    ),
                    log,
                )
            )
            wait_for(lambda log=log: "Ray runtime started" in log.read_text())
            hosts.append(host)
        yield hosts


def _name(process):
    try:
        return process.name()
    except psutil.NoSuchProcess:
        return ""
