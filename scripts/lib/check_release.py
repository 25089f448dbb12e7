"""The checks of scripts/check-release. It takes the released sledger, the folder of today's, and more inputs."""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TESTS = Path(__file__).resolve().parents[2] / "tests"
OLD, BUILT, *MORE = (str(Path(argument).resolve()) for argument in sys.argv[1:])
NEW = f"{BUILT}/sledger"

DUMPS = [
    TESTS / "samples/manual/history.psv",
    TESTS / "samples/slurm/24.11.5/sacct-ap-ALL-noconvert-D-byid.psv",
    TESTS / "samples/slurm/22.05.8/running-sacct-ALL.psv",
    TESTS / "samples/slurm/22.05.8/jobcomp-filetxt.log",
    TESTS / "samples/sacct-cases/requeued.txt",
    *(path for path in MORE if not path.endswith(".sealed")),
]
RELEASED_REPORTS = [
    "jobs -o all",
    "jobs -u bob -S 2026-02-01 --sort -elapsed -n 7",
    "job 7 --steps",
    "job 7 --nodes",
    "usage --by user",
    "usage --by account,month --tz Europe/Berlin",
    "usage --by name,state,gpu_type -S 2026-02-10 -E 2026-03-01",
    "waste --by state --sort failed",
    "stats",
    "roofline --no-plot",
]
NEW_REPORTS = [
    "jobs --where cpu_efficiency<0.2 -n 5",
    "jobs -N gpu01 --at 2026-03-25T14:00",
    "jobs -s R -S 2026-03-01 -E 2026-03-02",
    "jobs --arrays",
    "usage --by partition --where elapsed_s>1h -S 2026-03 -E 2026-04 --compare",
    "advise",
]


def run(program: str, line: str, *more: object) -> str:
    environment = {"TZ": "UTC", "SLURM_CONF": "slurm.conf", "PATH": ""}
    ran = subprocess.run([program, *line.split(), *map(str, more)], env=environment, capture_output=True, text=True)
    if ran.returncode != 0:
        raise SystemExit(f"{program} {line} {more}: {ran.stderr}")
    return ran.stdout


def answers(program: str, reports: list[str], source: str) -> list[object]:
    return [json.loads(run(program, f"{report} {source} --format json")) for report in reports]


def differences(due: object, found: object, place: str = "") -> Iterator[str]:
    """What was found may have more fields. Sums may differ in their last digits."""
    if isinstance(due, dict) and isinstance(found, dict):
        for name, value in due.items():
            yield from differences(value, found.get(name, "missing"), f"{place}.{name}")
    elif isinstance(due, list) and isinstance(found, list) and len(due) == len(found):
        for index, (one, other) in enumerate(zip(due, found, strict=True)):
            yield from differences(one, other, f"{place}[{index}]")
    elif isinstance(due, int | float) and isinstance(found, int | float):
        if not math.isclose(due, found, rel_tol=1e-12, abs_tol=1e-12):
            yield f"{place}: {found} for {due}"
    elif due != found:
        yield f"{place}: {found!r:.200} for {due!r:.200}"


def check(what: str, due: list[object], found: list[object]) -> None:
    faults = list(differences(due, found)) + ["a report is empty"] * due.count([])
    if faults:
        raise SystemExit("\n".join([f"FAILED: {what}", *faults[:20]]))
    print(f"ok: {what}")


@contextmanager
def serving(program: str, store: str) -> Iterator[str]:
    Path("socket").unlink(missing_ok=True)
    command = [program, "serve", "--store", store, "--socket", "socket"]
    with subprocess.Popen(command, env={"SLURM_CONF": "slurm.conf"}, stderr=subprocess.DEVNULL) as server:
        while server.poll() is None and not Path("socket").exists():
            time.sleep(0.05)
        try:
            yield "--server ./socket"
        finally:
            server.kill()


def deliver(program: str) -> None:
    """Sends a spool with the release's records and with today's, as a node does."""
    Path("spool").mkdir(exist_ok=True)
    for number, path in enumerate([f"{TESTS}/fixtures/spool-1.sealed", *(it for it in MORE if it.endswith(".sealed"))]):
        shutil.copy(path, f"spool/{number}.sealed")
    Path("spool/today.sealed").write_bytes(subprocess.check_output([f"{BUILT}/sledger-bench", "steps", "0", "300"]))
    run(program, "forward --spool spool --server", Path("socket").resolve())


def main() -> None:
    Path("slurm.conf").write_text(f"SlurmUser={os.geteuid()}\n")
    for store in ["released", "today"]:
        run(OLD, f"import --store {store}", *DUMPS)
    with serving(OLD, "released") as server:
        deliver(NEW)
        due = answers(OLD, RELEASED_REPORTS, server)
        check("today's client asks the released server", due, answers(NEW, RELEASED_REPORTS, server))
        done_by_client = answers(NEW, NEW_REPORTS, server)
        check("today's client reads the store that it has open", due[:1], answers(NEW, RELEASED_REPORTS[:1], "--store released"))
        check("the released server goes on after that", due, answers(OLD, RELEASED_REPORTS, server))
    with serving(NEW, "today") as server:
        deliver(OLD)
        check("the released node and client use today's server", due, answers(OLD, RELEASED_REPORTS, server))
        check("what the released server cannot do, the client does", answers(NEW, NEW_REPORTS, server), done_by_client)
        run(NEW, "import --store today", TESTS / "samples/field-cases/preempted.swf")
        listed = [len(run(program, f"export --to sacct -o - {server}").splitlines()) for program in (NEW, OLD)]
        check("the released client gets the jobs of a trace", [listed[0]], [listed[1]])
    check("the released store is read as a source", due, answers(NEW, RELEASED_REPORTS, "--data released"))
    check("and is still the release's", due, answers(OLD, RELEASED_REPORTS, "--store released"))
    check("the released store is upgraded", due, answers(NEW, RELEASED_REPORTS, "--store released"))
    run(NEW, "rebuild --store released")
    check("and rebuilt", due, answers(NEW, RELEASED_REPORTS, "--store released"))


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    main()
