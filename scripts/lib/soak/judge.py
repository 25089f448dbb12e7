"""Compares a store with an account that was kept without it."""

import csv
import io
import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from faults import OLD_DUMP, OLD_RUNS, PRUNE
from testbed import NODES, STORE, Testbed

# A step writes a multiple of this, and far less besides.
UNIT = 1 << 16


class Run(NamedTuple):
    """With the fields and the spelling of sledger's CSV. A run that never started has no start, CPUs or nodes."""

    job_id_raw: str
    submit: str
    user: str
    name: str
    state: str
    start: str
    end: str
    cpus: str
    node_list: str
    exit_code: str


class Step(NamedTuple):
    job: str
    step: str
    node: str
    # None if the step did not live to say so.
    units: int | None


@dataclass
class Account:
    cluster: str
    runs: list[Run]
    steps: Counter[Step]
    # Whether Slurm itself was hit while it ran this job, so that it may have begun steps and runs that left no word.
    is_troubled: Callable[[str], bool] = lambda _: False
    # The steps whose records found no room, where they are known.
    lost: Counter[Step] = field(default_factory=Counter)


def rows(testbed: Testbed, store: str, command: str) -> list[dict[str, str]]:
    return list(csv.DictReader(io.StringIO(testbed.run(f"sledger {command} --store {store} --format csv"))))


def as_run(row: dict[str, str]) -> Run:
    run = Run(*(row[name].removesuffix("Z").removesuffix("+00:00") for name in Run._fields))
    return run if run.node_list else run._replace(start="", cpus="")


def compare_runs(account: Account, stored: list[dict[str, str]]) -> list[str]:
    """A controller that crashed may tell of one run twice, and differently. Either is true."""
    told, kept, wrongs = defaultdict(set), defaultdict(list), []
    for run in account.runs:
        told[run.job_id_raw, run.submit].add(run)
    for row in stored:
        if "plugin" in row["source"] and row["state"]:
            kept[row["job_id_raw"], row["submit"] and as_run(row).submit].append(as_run(row))
        elif not account.is_troubled(row["job_id_raw"]):
            wrongs.append(f"a run is without the controller's record: {row}")
    for key in told.keys() | kept.keys():
        if not kept[key]:
            wrongs.append(f"a run was lost: {told[key]}")
        elif len({run.start for run in kept[key]}) < len(kept[key]):
            wrongs.append(f"a run was doubled: {kept[key]}")
        elif not set(kept[key]) <= told[key] and (told[key] or not account.is_troubled(key[0])):
            wrongs.append(f"a run was changed or invented: {kept[key]}, for {told[key]}")
    return wrongs


def compare_steps(account: Account, stored: Counter[Step], counted: dict[str, int]) -> list[str]:
    missing, spare = account.steps - stored, stored - account.steps
    for step in spare.copy().elements():
        if missing[unfinished := step._replace(units=None)] > 0:
            missing[unfinished] -= 1
            spare[step] -= 1
    wrongs = [
        f"a step was doubled, changed or invented: {step}"
        for step in spare.elements()
        if step.units or not account.is_troubled(step.job)
    ]
    for node in NODES:
        here = Counter({step: count for step, count in (+missing).items() if step.node == node})
        if here.total() != counted[node]:
            wrongs.append(f"steps were lost on {node}: {here.total()}, of which it counted {counted[node]}: {list(here - account.lost)[:30]}")
    return wrongs + [f"a step was counted as lost, and is not: {step}" for step in account.lost - missing]


def raw_ids_of(stored: list[dict[str, str]]) -> dict[str, str]:
    """For both kinds of id. A controller that crashed may give a task a second raw id; one then stands for both."""
    linked: dict[str, str] = {}

    def last(name: str) -> str:
        return last(linked[name]) if name in linked else name

    for row in stored:
        if (shown := last(row["job_id"])) != (raw := last(row["job_id_raw"])):
            linked[shown] = raw
    return {row[kind]: last(row[kind]) for row in stored for kind in ["job_id", "job_id_raw"]}


def compare(testbed: Testbed, store: str, account: Account, counted: dict[str, int]) -> list[str]:
    stored = rows(testbed, store, f"jobs --cluster {account.cluster} -o {','.join(Run._fields)},job_id,source")
    raw_ids = raw_ids_of(stored)
    ids = sorted({re.sub(r"_.*", "", row["job_id"]) for row in stored})
    steps: Counter[Step] = Counter()
    for first in range(0, len(ids), 10_000):
        for row in rows(testbed, store, f"job {','.join(ids[first : first + 10_000])} --cluster {account.cluster} --nodes"):
            steps[Step(raw_ids[row["job_id"]], row["step"], row["node"], int(row["write_bytes"]) // UNIT)] += 1

    def renamed(told: Counter[Step]) -> Counter[Step]:
        return Counter(step._replace(job=raw_ids.get(step.job, step.job)) for step in told.elements())

    alike = replace(account, steps=renamed(account.steps), lost=renamed(account.lost))
    return compare_runs(account, stored) + compare_steps(alike, steps, counted)


def counted_losses(testbed: Testbed) -> dict[str, int]:
    """As `doctor` tells them."""
    told = {node: testbed.attempt("sledger doctor --format json", node).stdout for node in NODES}
    return {node: sum(map(int, re.findall(r"(\d+) records? found no room", told[node]))) for node in NODES}


def check_the_rest(testbed: Testbed) -> list[str]:
    """That the killed imports, prunes and backups left nothing half done."""
    wrongs = []
    for command, runs in [(f"import {OLD_DUMP}", OLD_RUNS), (PRUNE, 0)]:
        testbed.run(f"sledger {command} --store {STORE}")
        old = rows(testbed, STORE, "jobs --until 2021-01-01 -o job_id,cpus")
        if sorted((int(row["job_id"]), int(row["cpus"])) for row in old) != [(job, job % 9 + 1) for job in range(1, runs + 1)]:
            wrongs.append(f"after `{command}`, the {len(old)} old runs are not the {runs} that are due")
    verdict = testbed.attempt(f"sledger doctor --store {STORE} --format json").stdout
    if "its database is sound, with" not in verdict or "found no room" in verdict:
        wrongs.append(f"doctor says: {verdict}")
    left = testbed.run(f"rm -rf /srv/tmp/backup; sledger backup /srv/tmp/backup --store {STORE} >&2; ls -d /srv/tmp/.??* || :")
    return wrongs + [f"a killed backup left {name}" for name in left.split()]


def notices_dropped_records(testbed: Testbed, account: Account, counted: dict[str, int]) -> bool:
    """Takes one of the controller's records out of the backup, and then one of a node."""
    job = next(run.job_id_raw for run in account.runs if run.state == "COMPLETED" and not account.is_troubled(run.job_id_raw))
    others = (step.job for step in account.steps if step.job != job and not account.is_troubled(step.job))
    with closing(sqlite3.connect(testbed.srv / "tmp/backup/ledger.db")) as database, database:
        database.execute("DELETE FROM runs WHERE coalesce(raw, lead) = ?", [int(job)])
        of_other = "SELECT min(node_records.id) FROM node_records JOIN runs ON run = runs.id WHERE coalesce(raw, lead) = ?"
        # A job whose steps met a full spool has none to drop.
        next(other for other in others if database.execute(f"DELETE FROM node_records WHERE id = ({of_other})", [int(other)]).rowcount)
    testbed.run("sledger rebuild --store /srv/tmp/backup")
    wrongs = "\n".join(compare(testbed, "/srv/tmp/backup", account, counted))
    return f"a run was lost: {{Run(job_id_raw='{job}'" in wrongs and "steps were lost" in wrongs


def verdict(testbed: Testbed, account: Account, logs: dict[str, str]) -> list[str]:
    """`logs` says where each node tells its losses."""
    counted = counted_losses(testbed)
    wrongs = compare(testbed, STORE, account, counted) + check_the_rest(testbed)
    for node in NODES:
        logged = max(map(int, re.findall(r"(\d+) lost so far", "\n".join(testbed.lines(logs[node])))), default=0)
        if logged != counted[node]:
            wrongs.append(f"on {node}, the log counts {logged} lost records and doctor {counted[node]}")
    runs = len({(run.job_id_raw, run.submit) for run in account.runs})
    print(f"  compared {runs} runs and {account.steps.total()} steps; {sum(counted.values())} steps met a full spool")
    if not notices_dropped_records(testbed, account, counted):
        return [*wrongs, "the judge missed records that were dropped on purpose"]
    print("  the judge noticed a run and a step that were dropped from a copy")
    return wrongs
