"""The soak with planned runs, which `sledger-bench` hands to the real inbox, spools and wire."""

import random
import time
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from faults import Faults
from judge import UNIT, Account, Run, Step, verdict
from testbed import NODES, SPOOL, STORE, started, wait_for

LEAST_SECONDS = 45
RUNS_A_SECOND = 350


def spelt(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S")


def plan(dice: random.Random, runs: int) -> Iterator[tuple[str, str, Run | Step]]:
    """Who sends it, its line for `sledger-bench`, and what is then due in the store. One run in twenty is requeued."""
    job, now, is_requeued = 0, int(time.time()) - 20 * 86_400, False
    for number in range(runs):
        if not is_requeued:
            job, user, end = job + 1, dice.randrange(200), now + number
        is_requeued = dice.random() < 0.05
        state, exit_code = ("REQUEUED", 0) if is_requeued else dice.choice([("COMPLETED", 0)] * 4 + [("FAILED", 3), ("TIMEOUT", 0)])
        submit, cpus, nodes = end + 1, dice.randint(2, 64), dice.choice([NODES[:1], NODES[1:], NODES])
        start = submit + dice.randint(10, 999)
        end = start + dice.randint(10, 9999)
        listed = "node[1-2]" if nodes == NODES else nodes[0]
        line = f"{job} {7000 + user} {start} {end} {len(nodes)} {submit} u{user} {state} {exit_code} {cpus} {listed}"
        yield "head", line, Run(str(job), spelt(submit), f"u{user}", "work", state, spelt(start), spelt(end), str(cpus), listed, str(exit_code))
        for step, node in [("batch", nodes[0])] + [("0", node) for node in nodes if nodes == NODES]:
            units, step_nodes = dice.randint(1, 9999), 1 if step == "batch" else 2
            yield node, f"{job} {7000 + user} {start} {end} {step_nodes} {step} {node} {units * UNIT}", Step(str(job), step, node, units)


def soak(dist: Path, logs: Path, dice: random.Random, runs: int) -> list[str]:
    planned = list(plan(dice, runs))
    seconds = max(LEAST_SECONDS, runs / RUNS_A_SECOND)
    with started(dist, logs) as testbed:
        lines = {host: [line for sender, line, _ in planned if sender == host] for host in ["head", *NODES]}
        starts = {}
        for host, own in lines.items():
            (testbed.srv / f"log/plan-{host}").write_text("\n".join(own) + "\n")
            sender = f"play-controller {STORE}" if host == "head" else f"play-node {SPOOL} head:6820 $(id -u slurm)"
            who = "setpriv --reuid slurm --regid slurm --clear-groups" if host == "head" else ""
            command = f"{who} sledger-bench {sender} /srv/log/plan-{host} {len(own) / seconds}"
            starts[host] = partial(testbed.start, f"sender-{host}", command, host)
            starts[host]()
        faults = Faults(testbed, dice, {host: (f"/srv/log/sender-{host}.pid", start) for host, start in starts.items()})

        def have_sent() -> bool:
            sent = {host: testbed.srv / f"log/plan-{host}.done" for host in lines}
            return all(path.exists() and path.stat().st_size == len(lines[host]) for host, path in sent.items())

        faults.strike_during(lambda: wait_for("the senders", have_sent, 300 + 5 * seconds), [])
        testbed.forward()

        steps = {line: due for _, line, due in planned if isinstance(due, Step)}
        node_logs = {node: f"sender-{node}.log" for node in NODES}
        lost = [line.split(": ")[0] for log in node_logs.values() for line in testbed.lines(log) if "lost so far" in line]
        account = Account("sim", [due for _, _, due in planned if isinstance(due, Run)], Counter(steps.values()))
        account.lost = Counter(steps[line] for line in lost)
        return faults.wrongs + verdict(testbed, account, node_logs)
