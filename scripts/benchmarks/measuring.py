"""What the benchmarks in Python share. scripts/bench runs them in their working folder."""

import os
import shutil
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

JOBS = int(os.environ["BENCH_JOBS"])
CLUSTER = "bench"
USERS = [f"u{number:03}" for number in range(500)]
STAND_IN = """#!/bin/sh
for what in nodes events reservations; do
    case $* in *"show $what"*) sledger-bench show $what ;; esac
done
"""


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s" if self.seconds >= 1 else f"{self.seconds * 1000:.3g} ms"


def once(command: list[str], stdin: int | None = None) -> Cost:
    """GNU time starts the command, since a child of Python would inherit its peak memory."""
    began = time.perf_counter()
    timed = ["/usr/bin/time", "--output", "cost", "--format", "%U %S %M", *command]
    ran = subprocess.run(timed, stdin=stdin, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    seconds = time.perf_counter() - began
    if ran.returncode != 0:
        raise SystemExit(f"{command} failed: {ran.stderr}")
    user, system, kibibytes = map(float, Path("cost").read_text().split())
    return Cost(seconds, user + system, kibibytes * 1024 / 1e6)


def measure(command: list[str], least: int = 1) -> Cost:
    """The median of as many runs as fit into about two seconds, or of `least`."""
    costs = [once(command) for _ in range(least)]
    while sum(cost.seconds for cost in costs) < 2 and len(costs) < 51:
        costs.append(once(command))
    middle = statistics.median_low(cost.seconds for cost in costs)
    return next(cost for cost in costs if cost.seconds == middle)


def cached(path: str) -> str:
    """Reads the file, so that neither side of a comparison waits for the disk."""
    subprocess.run(["cat", path], stdout=subprocess.DEVNULL, check=True)
    return path


def sledger(arguments: str) -> list[str]:
    return ["sledger", *arguments.split()]


def python(program: str, *arguments: str) -> list[str]:
    return ["python", "-c", program, *arguments]


def dump(jobs: int) -> str:
    path = Path(f"{jobs}.psv")
    if not path.exists():
        with open("partial.psv", "wb") as out:
            subprocess.run(["sledger-bench", "history", str(jobs)], stdout=out, check=True)
        Path("partial.psv").rename(path)
    return str(path)


def fresh(*paths: str) -> None:
    for path in paths:
        if Path(path).is_dir():
            shutil.rmtree(path)
        Path(path).unlink(missing_ok=True)


def with_users(users: list[str] = USERS, first_uid: int = 10_000) -> dict[str, str]:
    """The variables under which the history's users exist. A store shows a name's jobs only to who had it at the import."""
    passwd, group = Path("passwd").resolve(), Path("group").resolve()
    passwd.write_text("".join(f"{name}:x:{uid}:100::/:/bin/false\n" for uid, name in enumerate(users, first_uid)))
    group.write_text("users:x:100:\n")
    return {"LD_PRELOAD": "libnss_wrapper.so", "NSS_WRAPPER_PASSWD": str(passwd), "NSS_WRAPPER_GROUP": str(group)}


def import_packed(jobs: int, folder: str, program: str = "sledger") -> Cost:
    """The larger dump would take 15 GB, so it is compressed."""
    fresh(folder)
    packed = Path(f"{jobs}.psv.zst")
    if not packed.exists():
        with subprocess.Popen(["sledger-bench", "history", str(jobs)], stdout=subprocess.PIPE) as made:
            subprocess.run(["zstd", "-1fq", "-o", "partial.psv.zst"], stdin=made.stdout, check=True)
        Path("partial.psv.zst").rename(packed)
    variables = [f"{name}={value}" for name, value in with_users().items()]
    return once(["env", *variables, program, "import", "--store", folder, "--cluster", CLUSTER, str(packed)])


def store(jobs: int) -> str:
    """The dump is never on disk, since the largest would take 150 GB."""
    folder, partial = f"store-{jobs}", f"store-{jobs}.partial"
    if not Path(folder).exists():
        fresh(partial)
        with subprocess.Popen(["sledger-bench", "history", str(jobs)], stdout=subprocess.PIPE) as made:
            command = sledger(f"import --quiet --store {partial} --cluster {CLUSTER} -")
            subprocess.run(command, stdin=made.stdout, env=os.environ | with_users(), check=True)
        Path(partial).rename(folder)
    return folder


def import_node_history(folder: str) -> None:
    """Gives a store the nodes, outages and reservations of its three years, through stand-ins for Slurm's commands."""
    commands = Path("stand-ins").resolve()
    commands.mkdir(exist_ok=True)
    for name in ["sacct", "sacctmgr", "scontrol"]:
        (commands / name).write_text(STAND_IN)
        (commands / name).chmod(0o755)
    subprocess.run(
        sledger(f"import --quiet --allusers --since 2023-01-01 --cluster {CLUSTER} --store {folder}"),
        env=os.environ | {"PATH": f"{commands}:{os.environ['PATH']}"},
        check=True,
    )


def row(*cells: object) -> None:
    print(" | ".join(map(str, cells)), flush=True)


def speed_row(work: str, ours: Cost, peer_name: str, peer: Cost, target: str) -> None:
    row(work, f"{ours}, {ours.megabytes:.0f} MB", f"{peer_name} {peer}", f"{peer.seconds / ours.seconds:.3g}x", target)
