"""Runs a server and a portal, and asks for pages on the socket `portal/socket`."""

import http.client
import re
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from measuring import sledger


class Refused(SystemExit):
    pass


def get(user: str, path: str) -> tuple[float, str]:
    began = time.perf_counter()
    connection = http.client.HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect("portal/socket")
    connection.request("GET", path, headers={"Who": user})
    answer = connection.getresponse()
    page = answer.read().decode()
    connection.close()
    if answer.status != 200:
        raise Refused(f"{path} for {user}: {answer.status} {page.strip()}")
    return time.perf_counter() - began, page


@contextmanager
def running(command: str, socket_path: str) -> Iterator[int]:
    with subprocess.Popen(sledger(command), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not Path(socket_path).exists():
            time.sleep(0.05)
        try:
            yield process.pid
        finally:
            process.kill()


def peak_megabytes(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e6
