"""The peers of `sledger stats -r -p` and `sledger batsim`, written as a site would write them."""

import gzip
import json
import re
import sys
from collections import defaultdict
from typing import Any

METRICS = ["AllocCPUS", "Elapsed", "MaxRSS", "MaxDiskRead", "MaxDiskWrite"]


def size(text: object) -> float:
    if not isinstance(text, str):
        return float("nan")
    return float(text[:-1]) * 1024 ** ("KMGT".index(text[-1]) + 1) if text[-1].isalpha() else float(text)


def stats(dump: str) -> None:
    import matplotlib.pyplot as plt
    import pandas
    from scipy.stats import linregress

    rows = pandas.read_csv(dump, sep="|", dtype=str)
    for metric in METRICS[2:]:
        rows[metric] = rows[metric].map(size)
    usage = rows.groupby(rows.JobID.str.split(".").str[0]).agg(dict(zip(METRICS[2:], ["max", "sum", "sum"])))
    jobs = rows[~rows.JobID.str.contains(".", regex=False) & (rows.State == "COMPLETED")]
    jobs = jobs.set_index("JobID")[["JobName", "AllocCPUS", "Elapsed"]].join(usage)
    jobs["AllocCPUS"] = jobs.AllocCPUS.astype(float)
    jobs["Elapsed"] = pandas.to_timedelta(jobs.Elapsed.str.replace("-", " days "))
    jobs.groupby("JobName").describe().to_csv("out/peer.csv")

    jobs["Elapsed"] = jobs.Elapsed.dt.total_seconds()
    for x, y in ((x, y) for x in ("MaxDiskRead", "AllocCPUS") for y in METRICS if y != x):
        points = jobs[[x, y]].dropna()
        fit = linregress(points[x], points[y])
        figure, axes = plt.subplots(figsize=(16, 9))
        axes.scatter(points[x], points[y])
        axes.axline((0, fit.intercept), slope=fit.slope, label=f"{fit.slope} x + {fit.intercept}, R = {fit.rvalue}")
        axes.set(xlabel=x, ylabel=y)
        axes.legend(loc="upper left")
        figure.savefig(f"out/peer_{x}_by_{y}.png")
        plt.close(figure)


def batsim(trace: str) -> None:
    pattern = re.compile(r"\s*" + r"\s+".join([r"(-?\d+(?:\.\d+)?)"] * 18))
    users: dict[int, list[dict[str, Any]]] = defaultdict(list)
    written = 0
    for match in filter(None, map(pattern.match, gzip.open(trace, "rt"))):
        field = [float(number) for number in match.groups()]
        res, run = int(field[4] if field[7] < 0 else field[7]), field[3]
        if res > 0 and run > 0:
            job = {"id": written, "profile": str(int(run) + 1), "res": res, "subtime": max(0, field[1])}
            users[int(field[11])].append(job | {"walltime": max(2 * run, field[8])})
            written += 1
    first = min(jobs[0]["subtime"] for jobs in users.values())
    for user, jobs in users.items():
        for job in jobs:
            job["subtime"] -= first
        with open(f"out/peer{user}.json", "w") as out:
            json.dump({"jobs": jobs, "nb_res": max(job["res"] for job in jobs), "version": 0}, out, sort_keys=True)


{"stats": stats, "batsim": batsim}[sys.argv[1]](sys.argv[2])
