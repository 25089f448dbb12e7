"""DuckDB's side of a comparison: a typed table that it has prepared, and its answers.

The table is loaded from the rows of `sledger jobs`, in which neither columns nor sums have a part.
"""

import math
import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
from measuring import Cost, fresh, sledger

TYPES = {
    "TEXT": "job_id name user account partition qos state caveat",
    "TIMESTAMPTZ": "submit start end",
    "INTEGER": "job_id_raw elapsed_s queued_s cpus req_cpus gpus shards",
    "BIGINT": "mem_bytes req_mem_bytes peak_mem_bytes read_bytes write_bytes",
    "DOUBLE": "cpu_used_s cpu_efficiency mem_efficiency gpu_utilization",
}
FIELDS = {field: kind for kind, fields in TYPES.items() for field in fields.split()}

# What DuckDB may work out beforehand, as the store does.
PREPARED = """*, cpus::BIGINT * elapsed_s AS cpu_s, gpus::BIGINT * elapsed_s AS gpu_s, mem_bytes / 2^30 * elapsed_s AS gib_s,
    least(cpus, req_cpus)::BIGINT * elapsed_s AS asked_cpu_s, least(mem_bytes, req_mem_bytes) / 2^30 * elapsed_s AS asked_gib_s,
    if(caveat LIKE 'implausible%', NULL, cpu_efficiency) AS cpu_share, state IN ('FAILED', 'TIMEOUT', 'OUT_OF_MEMORY') AS failed,
    epoch(coalesce(start, "end"))::BIGINT AS start_s, epoch("end")::BIGINT AS end_s,
    coalesce(start, "end")::TIMESTAMP::DATE AS first_day, "end"::TIMESTAMP::DATE AS last_day,
    date_trunc('month', first_day)::DATE AS first_month, date_trunc('month', last_day)::DATE AS last_month"""

EFFICIENCIES = """sum(cpu_s * cpu_share) / sum(if(cpu_share IS NULL, NULL, cpu_s)) AS cpu_efficiency,
    sum(gib_s * mem_efficiency) / sum(if(mem_efficiency IS NULL, NULL, gib_s)) AS mem_efficiency"""
USAGE = f"""count(*) AS jobs, sum(cpu_s) / 3600 AS cpu_hours, sum(cpu_used_s) / 3600 AS cpu_used_hours,
    sum(gpu_s) / 3600 AS gpu_hours, sum(gib_s) / 3600 AS mem_gib_hours, {EFFICIENCIES},
    sum(gpu_s * gpu_utilization) / 3600 AS gpu_used_hours, sum(gpu_s * (1 - gpu_utilization)) / 3600 AS gpu_idle_hours"""
IDLE = "cpu_efficiency < 0.2 and elapsed_s > 3600"


def totals(keys: str, figures: str, where: str = "true", table: str = "jobs") -> str:
    quoted = ", ".join(f'"{key}"' for key in keys.split(","))
    return f"SELECT {quoted}, {figures} FROM {table} WHERE {where} GROUP BY {quoted} ORDER BY {quoted}"


def connect(path: str) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(path, config={"threads": 2})
    database.sql("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    return database


def prepared(source: str) -> duckdb.DuckDBPyConnection:
    """The table is kept beside the store, and goes with it."""
    path, partial = Path(source, "peer.duckdb"), "partial.duckdb"
    if not path.exists():
        fresh(partial, "jobs.csv")
        os.mkfifo("jobs.csv")
        listing = " ".join(sledger(f"jobs --store {source} -o {','.join(FIELDS)} --format csv >jobs.csv"))
        with subprocess.Popen(listing, shell=True) as lister, connect(partial) as database:
            rows = f"read_csv('jobs.csv', header = true, auto_detect = false, columns = {FIELDS})"
            database.sql(f"CREATE TABLE jobs AS SELECT {PREPARED} FROM {rows}; CHECKPOINT")
        fresh("jobs.csv")
        if lister.returncode != 0:
            raise SystemExit(f"{listing} failed")
        Path(partial).rename(path)
    return connect(str(path))


def in_duckdb(database: duckdb.DuckDBPyConnection, sql: str) -> Cost:
    """The median. Neither Python's start nor opening the database is charged to it."""
    times: list[float] = []
    while len(times) < 3 or (sum(times) < 1 and len(times) < 51):
        began = time.perf_counter()
        database.sql(sql).fetchall()
        times.append(time.perf_counter() - began)
    return Cost(statistics.median_low(times), 0, 0)


def are_equal(ours: object, theirs: object) -> bool:
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(are_equal, ours, theirs))
    if isinstance(ours, int | float) and isinstance(theirs, int | float):
        return math.isclose(ours, theirs, rel_tol=1e-9, abs_tol=1e-9)
    return ours == theirs


@contextmanager
def serving(source: str) -> Iterator[list[str]]:
    fresh("socket")
    with subprocess.Popen(sledger(f"serve --store {source} --socket socket"), stderr=subprocess.DEVNULL) as server:
        while server.poll() is None and not Path("socket").exists():
            time.sleep(0.05)
        try:
            yield ["--server", "./socket"]
        finally:
            server.kill()
