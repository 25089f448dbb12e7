"""What goes wrong in a soak: one outage after another, and beside them an admin's commands, which may be killed."""

import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from testbed import NODES, SPOOL, STORE, Testbed

MUNGED = "munged --force --key-file=/srv/munge/key --seed-file=/srv/munge/seed --log-file=/srv/log/munged.log"
OLD_RUNS = 20_000
OLD_DUMP = "/srv/tmp/old.psv"
PRUNE = "prune --before 2021-01-01 --yes"


def old_history(runs: int) -> str:
    """For imports to add, and for prunes to delete."""
    day = "2020-06-01T0"
    rows = (f"old|{job}|ann|COMPLETED|{day}1:00:00|{day}2:00:00|{day}3:00:00|{job % 9 + 1}\n" for job in range(1, runs + 1))
    return "Cluster|JobID|User|State|Submit|Start|End|AllocCPUS\n" + "".join(rows)


class Faults:
    """`daemons` has the pid file and the start of the controller, under `head`, and of each node's sender."""

    def __init__(self, testbed: Testbed, seeds: random.Random, daemons: dict[str, tuple[str, Callable[[], object]]]) -> None:
        self.testbed, self.daemons = testbed, daemons
        self.outage_dice, self.chore_dice = random.Random(seeds.random()), random.Random(seeds.random())
        self.done: Counter[str] = Counter()
        self.wrongs: list[str] = []
        # When Slurm itself was hit, which may fail jobs, and when the store had no room, which may fail commands.
        self.slurm_hit: list[tuple[float, float]] = []
        self.store_full: list[tuple[float, float]] = []
        (testbed.srv / OLD_DUMP.removeprefix("/srv/")).write_text(old_history(OLD_RUNS))

    def pause(self, longest: float = 3) -> None:
        time.sleep(self.outage_dice.uniform(longest / 3, longest))

    @contextmanager
    def noted(self, spans: list[tuple[float, float]]) -> Iterator[None]:
        began = time.time()
        spans.append((began, float("inf")))
        yield
        spans[-1] = (began, time.time())

    @contextmanager
    def killed(self, host: str, pid_file: str, start: Callable[[], object]) -> Iterator[None]:
        if not self.testbed.kill(pid_file, host):
            self.wrongs.append(f"the process in {pid_file} had ended by itself")
        yield
        start()

    @contextmanager
    def without_server(self) -> Iterator[None]:
        start = "rm /srv/log/server.pid; start-server; until [ -s /srv/log/server.pid ]; do sleep 0.05; done"
        with self.killed("head", "/srv/log/server.pid", lambda: self.testbed.run(start)):
            yield

    @contextmanager
    def filled(self, folder: str, host: str) -> Iterator[None]:
        # The loop also takes what is freed meanwhile.
        fill = f"while :; do cat /dev/zero >>{folder}/filler; sleep 0.1; done"
        self.testbed.start("filler", f"setsid sh -c '{fill}'", host)
        yield
        self.testbed.run(f"kill -KILL -- -$(</srv/log/filler.pid); sleep 0.1; rm {folder}/filler", host)

    def controller_killed(self) -> None:
        with self.noted(self.slurm_hit), self.killed("head", *self.daemons["head"]):
            self.pause(1.5)

    def node_daemon_killed(self) -> None:
        node = self.outage_dice.choice(NODES)
        with self.noted(self.slurm_hit), self.killed(node, *self.daemons[node]):
            self.pause(1.5)

    def munged_killed(self) -> None:
        host = self.outage_dice.choice(["head", *NODES])
        with self.noted(self.slurm_hit), self.killed(host, "/run/munge/munged.pid", lambda: self.testbed.run(MUNGED, host)):
            self.pause(1.5)

    def server_killed(self) -> None:
        with self.without_server():
            self.pause()

    def cut(self, packets: str) -> None:
        rule = f"to 10.9.0.{self.outage_dice.choice([2, 3])} {packets} blackhole"
        self.testbed.run(f"ip rule add {rule}")
        self.pause()
        self.testbed.run(f"ip rule delete {rule}")

    def node_cut_off(self) -> None:
        with self.noted(self.slurm_hit):
            self.cut("")

    def receipts_cut_off(self) -> None:
        self.cut("ipproto tcp sport 6820")

    def store_filled(self) -> None:
        with self.noted(self.store_full), self.filled("/srv/lib", "head"):
            self.pause(6)

    def controller_killed_with_the_store_full(self) -> None:
        with self.noted(self.store_full), self.filled("/srv/lib", "head"):
            self.pause(4)
            self.controller_killed()

    def spool_filled_with_the_server_down(self) -> None:
        with self.without_server(), self.filled(SPOOL, self.outage_dice.choice(NODES)):
            self.pause(6)

    def outages(self, is_over: Event) -> None:
        # Each round has every kind once. The first is finished in any case.
        kinds = [
            self.controller_killed,
            self.node_daemon_killed,
            self.munged_killed,
            self.server_killed,
            self.node_cut_off,
            self.receipts_cut_off,
            self.store_filled,
            self.controller_killed_with_the_store_full,
            self.spool_filled_with_the_server_down,
        ]
        while not is_over.is_set():
            for outage in self.outage_dice.sample(kinds, len(kinds)):
                if self.done[name := outage.__name__.replace("_", " ")] and is_over.is_set():
                    return
                self.pause()
                outage()
                self.done[name] += 1

    def chore(self, command: str, seconds: float) -> None:
        began = time.time()
        ran = self.testbed.attempt(f"rm -rf /srv/tmp/backup; timeout -s KILL {seconds} sledger {command} --store {STORE}")
        was_killed = ran.returncode in (137, -9)
        self.done[f"{command.split()[0]} {'killed' if was_killed else 'run'}"] += 1
        # sacct needs munge.
        excuses = self.store_full + (self.slurm_hit if "--since" in command else [])
        if ran.returncode != 0 and not was_killed and not any(end > began for _, end in excuses):
            self.wrongs.append(f"`sledger {command}` ended with {ran.returncode}: {ran.stderr}")

    def chores(self, is_over: Event, further: list[str]) -> None:
        commands = [f"import {OLD_DUMP}", PRUNE, f"{PRUNE} --shrink", "backup /srv/tmp/backup", "rebuild", *further]
        while not is_over.is_set():
            for command in self.chore_dice.sample(commands, len(commands)):
                is_killed = self.chore_dice.random() < 0.6
                self.chore(command, round(0.01 * 60 ** self.chore_dice.random(), 3) if is_killed else 600)
                if is_over.wait(self.chore_dice.uniform(0.5, 3)):
                    return

    def strike_during(self, work: Callable[[], object], further_chores: list[str]) -> None:
        is_over = Event()
        with ThreadPoolExecutor() as pool:
            lanes = [pool.submit(self.outages, is_over), pool.submit(self.chores, is_over, further_chores)]
            try:
                work()
            finally:
                is_over.set()
            for lane in lanes:
                lane.result()
        print("  " + ", ".join(f"{name} {count}" for name, count in sorted(self.done.items())))
