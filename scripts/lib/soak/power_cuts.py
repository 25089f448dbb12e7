"""Kills a virtual machine while its server confirms records, beside imports, prunes and rebuilds."""

import csv
import random
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from faults import old_history
from testbed import SCRIPTS

# More than a machine can confirm between its start and the cut.
RECORDS_A_BOOT = 30_000


def soak(dist: Path, logs: Path, dice: random.Random, cuts: int) -> list[str]:
    start = int(time.time()) - 86_400
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        for boot in range(cuts):
            jobs = range((boot + 1) * 100_000, (boot + 1) * 100_000 + RECORDS_A_BOOT)
            (work / f"plan-{boot}").write_text("".join(f"{job} 5001 {start} {start + 60} 1 batch node1 {job * 7}\n" for job in jobs))
        (work / "old.psv").write_text(old_history(3000))
        shutil.copy(Path(__file__).with_name("power-cut.sh"), work / "run.sh")
        shutil.copy(dist / "sledger-bench", work)
        delays = " ".join(f"{dice.uniform(2, 15):.2f}" for _ in range(cuts))
        # The machine's Slurm is another than the plugins'.
        (work / "dist").mkdir()
        shutil.copy(dist / "sledger", work / "dist")
        subprocess.run([SCRIPTS / "vm", "--dist", work / "dist", "--power-cuts", delays, work], check=True)

        shutil.copytree(work / "log", logs, dirs_exist_ok=True)
        console = (work / "log/console.log").read_text(errors="replace")
        stored = [(int(row["job_id"]), int(row["write_bytes"])) for row in csv.DictReader((work / "jobs.csv").read_text().splitlines())]
    confirmed = {job for first, last in re.findall(r"confirmed (\d+) to (\d+)\.", console) for job in range(int(first), int(last) + 1)}
    verdicts = re.findall(r"^verdict: (.*)", console, re.MULTILINE)
    print(f"  {cuts} cuts; {len(confirmed)} records were confirmed, and {len(stored)} are stored")
    wrongs = [f"after a cut, doctor says: {verdict}" for verdict in verdicts if "its database is sound" not in verdict]
    if len(verdicts) != cuts or len({job // 100_000 for job in confirmed}) != cuts:
        wrongs.append(f"not every cut met writes: {console[-2000:]}")
    if len(set(stored)) != len(stored):
        wrongs.append("a record was doubled")
    wrongs += [f"the record of job {job} was changed" for job, written in stored if written != job * 7]
    return wrongs + [f"the confirmed record of job {job} was lost" for job in confirmed - {job for job, _ in stored}]
