"""The soak with real jobs. Slurm's own jobcomp/filetxt tells of the runs, and each step of itself."""

import random
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from faults import Faults
from judge import Account, Run, Step, verdict
from testbed import NODES, Testbed, started, wait_for

HERE = Path(__file__).parent

# A job's name says what it does. Each has a weight, sbatch's options, and the states that are due.
KINDS = {
    "works": (70, "", {"COMPLETED"}),
    "fails": (8, "", {"FAILED"}),
    "spreads": (12, "-N2", {"COMPLETED"}),
    "quits": (4, "", {"CANCELLED"}),
    "returns": (2, "--requeue", {"REQUEUED", "COMPLETED"}),
    "tasks": (2, "--array=1-5", {"COMPLETED"}),
    "waits": (2, "--hold", {"CANCELLED"}),
}

# A crashed slurmctld has nodes drained, and believes in jobs that are gone. No job here needs half a minute,
# and one that is cancelled although Slurm was well counts as harmed.
NUDGE = """set +e
scontrol update NodeName=node[1-2] State=RESUME
squeue -h -t running -o '%i %M' | awk '$2 !~ /^0:[012]/ { print $1 }' | xargs -r scancel
squeue -h -t pending -n waits -o %i | xargs -r scancel
squeue -h -t pending -n works,fails,spreads,quits,returns,tasks -o '%i %Q' | awk '$2 == 0 { print $1 }' | xargs -r scontrol release"""

# A task of an array is written as 7_1(8), with its raw id last.
LAUNCH = re.compile(r"\[(\S+)\] .* (?:Allocate|Started) JobId=(?:\S+\()?(\d+)")
FORGOTTEN = re.compile(r"Purged files for defunct batch JobId=(\d+)")


def plan(dice: random.Random, jobs: int) -> str:
    lines = []
    while jobs > 0:
        (kind,) = dice.choices(list(KINDS), [weight for weight, _, _ in KINDS.values()])
        user, cpus = dice.choice(["alice", "bob", "carol"]), dice.choice([1, 1, 2])
        lines.append(f"{user} {kind} {dice.randint(1, 40)} -c{cpus} {KINDS[kind][1]}\n")
        jobs -= 5 if kind == "tasks" else 1
    return "".join(lines)


def told_run(line: str) -> Run:
    told = dict(re.findall(r"(\w+)=(\S*)", line))
    has_started = told["NodeList"] not in ("", "(null)")
    return Run(
        job_id_raw=told["JobId"],
        submit=told["SubmitTime"],
        user=told["UserId"].split("(")[0],
        name=told["Name"],
        # filetxt leaves out the flag that tells them apart.
        state=told["JobState"].replace("PENDING", "REQUEUED"),
        start=told["StartTime"] if has_started else "",
        end=told["EndTime"],
        cpus=told["ProcCnt"] if has_started else "",
        node_list=told["NodeList"] if has_started else "",
        exit_code=told["ExitCode"].split(":")[0],
    )


def told_steps(journal: list[str]) -> Counter[Step]:
    steps: Counter[Step] = Counter()
    for job, step, node, units in map(str.split, journal):
        begun = Step(job, step, node, None)
        steps[begun] += 1 if units == "begins" else -1
        if units != "begins":
            steps[begun._replace(units=int(units))] += 1
    return +steps


def seconds(time: str) -> float:
    return datetime.fromisoformat(time).replace(tzinfo=UTC).timestamp()


def untroubled_jobs(runs: list[Run], controller_log: list[str], slurm_hit: list[tuple[float, float]]) -> set[str]:
    """A crash may forget a job or its launch, and then give its id to another job. Only Slurm's log knows of the first."""

    def is_hit(first: str, last: str) -> bool:
        # A crash also forgets what was not saved, which is up to five seconds.
        return any(began - 6 < seconds(last) and seconds(first) < end + 1 for began, end in slurm_hit)

    launches = (launch.groups() for line in controller_log if (launch := LAUNCH.match(line)))
    spans = [(run.job_id_raw, run.start or run.submit, run.end) for run in runs] + [(job, at, at) for at, job in launches]
    forgotten = set(FORGOTTEN.findall("\n".join(controller_log)))
    return {run.job_id_raw for run in runs} - {job for job, first, last in spans if is_hit(first, last)} - forgotten


def with_witness(dist: Path, folder: Path) -> Path:
    shutil.copytree(dist, folder, dirs_exist_ok=True, symlinks=True)
    major, minor, micro = map(int, (dist / "slurm-version").read_text().split("."))
    flags = ["-shared", "-fPIC", f"-DSLURM_VERSION={major << 16 | minor << 8 | micro}"]
    subprocess.run(["cc", *flags, "-o", str(folder / "jobcomp_both.so"), str(HERE / "jobcomp-both.c")], check=True)
    return folder


def is_idle(testbed: Testbed) -> bool:
    testbed.attempt(NUDGE)
    return testbed.attempt("! kill -0 $(</srv/log/submit.pid) && queue=$(squeue -h) && [[ ! $queue ]]").returncode == 0


def harm(testbed: Testbed, runs: list[Run], untroubled: set[str]) -> list[str]:
    odd = [run for run in runs if run.state not in KINDS[run.name][2]]
    jobs = len({run.job_id_raw for run in runs})
    print(f"  {len(untroubled)} of {jobs} jobs met only the ledger's faults; of the others, Slurm ended {len(odd)} otherwise than planned")
    logs = [line for daemon in ["slurmctld", "slurmd-node1", "slurmd-node2"] for line in testbed.lines(f"{daemon}.log")]
    blamed = [line for line in logs if re.search(r"error: .*(spank|jobcomp)|panic", line, re.IGNORECASE)]
    return [f"a job failed while Slurm was well: {run}" for run in odd if run.job_id_raw in untroubled] + blamed


def soak(dist: Path, logs: Path, dice: random.Random, jobs: int) -> list[str]:
    settings = ["JobCompType=jobcomp/both", "JobAcctGatherType=jobacct_gather/none", "AuthInfo=cred_expire=20", "JobRequeue=0"]
    options = ["--accounting", *(word for setting in settings for word in ["--conf", setting])]
    with tempfile.TemporaryDirectory() as folder, started(with_witness(dist, Path(folder)), logs, *options) as testbed:
        for script in ["soak-job", "soak-submit"]:
            shutil.copy(HERE / script, testbed.srv / "bin")
        (testbed.srv / "log/plan").write_text(plan(dice, jobs))
        testbed.run("install -m 666 /dev/null /srv/log/journal")

        def daemon(name: str, command: str, host: str) -> tuple[str, partial[str]]:
            pid_file = f"/srv/log/{name}.pid"
            return pid_file, partial(testbed.run, f"rm {pid_file}; {command} &>/dev/null; until [ -s {pid_file} ]; do sleep 0.1; done", host)

        daemons = {node: daemon(f"slurmd-{node}", f"slurmd -N {node}", node) for node in NODES}
        faults = Faults(testbed, dice, {"head": daemon("slurmctld", "slurmctld", "head"), **daemons})
        testbed.start("submit", "soak-submit /srv/log/plan", "login")

        def has_submitted() -> bool:
            testbed.attempt(f"sleep 3; {NUDGE}")
            return testbed.attempt("kill -0 $(</srv/log/submit.pid)").returncode != 0

        faults.strike_during(lambda: wait_for("the submissions", has_submitted, 300 + jobs), ["import --since 2021-01-01"])

        def has_settled() -> bool:
            return is_idle(testbed) or bool(testbed.run("kill -HUP $(cat /srv/log/slurmd-*.pid); sleep 6"))

        wait_for("the last jobs", has_settled, 600)
        # The first step to find room again tells the losses.
        testbed.run("for node in node1 node2; do sbatch -Q -w $node -J works -o /dev/null /srv/bin/soak-job 1; done")
        wait_for("the last steps", lambda: is_idle(testbed) and testbed.attempt("pgrep slurmstepd").returncode == 1)
        testbed.forward()

        runs = [told_run(line) for line in testbed.lines("filetxt")]
        untroubled = untroubled_jobs(runs, testbed.lines("slurmctld.log"), faults.slurm_hit)
        account = Account("lab", runs, told_steps(testbed.lines("journal")), lambda job: job not in untroubled)
        node_logs = {node: f"slurmd-{node}.log" for node in NODES}
        return faults.wrongs + harm(testbed, runs, untroubled) + verdict(testbed, account, node_logs)
