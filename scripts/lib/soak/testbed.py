"""A private cluster whose hosts are apart, and whose store and spools are on small disks."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[2]
NODES = ["node1", "node2"]
STORE = "/srv/lib/sledger"
SPOOL = "/var/spool/sledger"


def wait_for(what: str, holds: Callable[[], object], seconds: float = 300) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.5)


class Testbed:
    def __init__(self, name: str) -> None:
        self.name = name
        self.srv = Path(subprocess.check_output([SCRIPTS / "cluster", "path", name], text=True).strip())

    def attempt(self, text: str, host: str = "head") -> subprocess.CompletedProcess[str]:
        command = [str(SCRIPTS / "cluster"), "exec", f"{self.name}@{host}", "bash", "-euc", text]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900, check=False)

    def run(self, text: str, host: str = "head") -> str:
        ran = self.attempt(text, host)
        if ran.returncode != 0:
            raise RuntimeError(f"on {host}, `{text[:200]}` ended with {ran.returncode}: {ran.stderr}")
        return ran.stdout

    def start(self, name: str, command: str, host: str = "head") -> None:
        """In the background, with a log and a pid file of that name."""
        self.run(f"{command} </dev/null &>>/srv/log/{name}.log & echo $! >/srv/log/{name}.pid", host)

    def kill(self, pid_file: str, host: str = "head") -> bool:
        """Says whether it was alive."""
        gone = "while grep -qs '^State:\\s[^Z]' /proc/$pid/status; do sleep 0.05; done"
        return self.attempt(f"pid=$(<{pid_file}); kill -KILL $pid; {gone}", host).returncode == 0

    def lines(self, log: str) -> list[str]:
        path = self.srv / "log" / log
        return path.read_text(errors="replace").splitlines() if path.exists() else []

    def forward(self) -> None:
        for node in NODES:
            is_empty = f"sledger forward; ! ls {SPOOL} | grep -E 'open|sealed'"
            wait_for(f"the spool of {node}", lambda: self.attempt(is_empty, node).returncode == 0)


@contextmanager
def started(dist: Path, logs: Path, *options: str) -> Iterator[Testbed]:
    name = f"soak-{os.getpid()}"
    before = f"""mount -t tmpfs -o size=1G,uid=$(id -u slurm),mode=755 none /srv/lib
        echo 'store = "{STORE}"' >>/etc/slurm/sledger.toml"""
    start = [str(SCRIPTS / "cluster"), "start", name, "--tied", "--separate", "--dist", str(dist), "--before", before]
    with subprocess.Popen([*start, *options], stdin=subprocess.PIPE) as starter:
        if starter.wait() != 0:
            raise RuntimeError("the cluster did not start")
        testbed = Testbed(name)
        try:
            shutil.copy(dist / "sledger-bench", testbed.srv / "bin")
            for node in NODES:
                testbed.run(f"mount --mkdir -t tmpfs -o size=32M,mode=700 none {SPOOL}", node)
            yield testbed
        finally:
            shutil.copytree(testbed.srv / "log", logs, dirs_exist_ok=True)
            subprocess.run([SCRIPTS / "cluster", "stop", name], check=True)
