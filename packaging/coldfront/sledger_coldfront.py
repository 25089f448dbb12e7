#!/usr/bin/env python3
"""Joins ColdFront and slurm-ledger. Run it with ColdFront's Python and ColdFront's environment.

  usage     sets each active allocation's core and accelerator hours, in place of `coldfront xdmod_usage`
  budgets   turns the active allocations into budgets in billing.toml

It asks the API if SLEDGER_API and SLEDGER_TOKEN are set, and else runs `sledger`. Either must be an admin's.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.error
import urllib.parse
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

import django

ACCOUNT = "slurm_account_name"
CLUSTER = "slurm_cluster"
CORE_HOURS = "Core Usage (Hours)"
GPU_HOURS = "Accelerator Usage (Hours)"
FIELDS = {CORE_HOURS: "cpu_hours", GPU_HOURS: "gpu_hours"}

# From the caveats that mean missing jobs.
LACKING = ("not the whole account", "were pruned", "damaged runs")

BEGIN = "# From here on: ColdFront's allocations. sledger_coldfront.py replaces these lines.\n"
END = "# The end of ColdFront's allocations.\n"

# Django sets TZ to a zone of its own, in which days would begin at other moments than in our statements.
ENVIRONMENT = dict(os.environ)

Row = dict[str, Any]


class Failure(Exception):
    """Its text is for the admin."""


@dataclass
class Grant:
    """An active allocation that names a Slurm account."""

    allocation: Any
    account: str
    clusters: list[str]
    since: date | None
    # The day after its last.
    until: date | None
    hours: dict[str, Decimal]


def warn(text: str) -> None:
    print(f"sledger_coldfront: {text}", file=sys.stderr)


def grants() -> Iterator[Grant]:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "coldfront.config.settings")
    django.setup()
    from coldfront.core.allocation.models import Allocation

    for allocation in Allocation.objects.filter(status__name="Active").order_by("id"):
        amounts = {name: allocation.get_attribute(name, typed=False) for name in FIELDS}
        account = allocation.get_attribute(ACCOUNT)
        if not account or all(amount is None for amount in amounts.values()):
            continue
        try:
            hours = {name: Decimal(amount) for name, amount in amounts.items() if amount is not None}
        except InvalidOperation:
            raise Failure(f"the hours of allocation {allocation.id} are no number") from None
        # A partition has its cluster as its parent.
        resources = [it for own in allocation.resources.all() for it in (own, own.parent_resource) if it]
        clusters = sorted({str(it.get_attribute(CLUSTER)) for it in resources if it.get_attribute(CLUSTER)})
        until = allocation.end_date and allocation.end_date + timedelta(days=1)
        yield Grant(allocation, str(account).strip().lower(), clusters, allocation.start_date, until, hours)


def ask_api(url: str, options: dict[str, str]) -> tuple[list[Row], list[str]]:
    request = urllib.request.Request(f"{url.rstrip('/')}/usage?{urllib.parse.urlencode(options)}")
    # A redirect must not take the token to another host.
    request.add_unredirected_header("Authorization", f"Bearer {os.environ.get('SLEDGER_TOKEN', '')}")
    try:
        with urllib.request.urlopen(request, timeout=60) as response:
            answer = json.load(response)
    except urllib.error.HTTPError as error:
        raise Failure(f"{url} answered {error.code}: {error.read(500).decode(errors='replace').strip()}") from None
    return answer["rows"], [caveat["text"] for caveat in answer["caveats"]]


def ask_command(options: dict[str, str]) -> tuple[list[Row], list[str]]:
    words = [f"--{name}={value}" for name, value in options.items()]
    command = ["sledger", "usage", "--format=json", *words]
    ran = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, check=False)
    if ran.returncode != 0:
        raise Failure(ran.stderr.strip())
    return json.loads(ran.stdout), ran.stderr.splitlines()


def hours_used(grant: Grant) -> dict[str, float | None]:
    """Of the account and all below it, in the allocation's period. None where that is unknown."""
    given = {"under": grant.account, "cluster": ",".join(grant.clusters), "since": grant.since, "until": grant.until}
    options = {"by": "cluster"} | {name: str(value) for name, value in given.items() if value}
    url = os.environ.get("SLEDGER_API")
    rows, caveats = ask_api(url, options) if url else ask_command(options)
    # Such a total is too low, and would replace one that was right.
    lacking = [text for text in caveats if any(words in text.lower() for words in LACKING)]
    if lacking:
        warn(f"allocation {grant.allocation.id} keeps its usage: {lacking[0]}")
        return dict.fromkeys(grant.hours)
    for text in caveats:
        warn(f"allocation {grant.allocation.id}: {text}")
    figures = {name: [row[FIELDS[name]] for row in rows] for name in grant.hours}
    return {name: None if None in each else round(sum(each), 2) for name, each in figures.items()}


def set_usage(is_dry_run: bool) -> bool:
    """Says whether every allocation's usage was known."""
    is_whole = True
    for grant in grants():
        for name, used in hours_used(grant).items():
            shown = "unknown" if used is None else used
            print(grant.allocation.id, grant.account, name, grant.hours[name], shown, sep="\t")
            is_whole &= used is not None
            if used is not None and not is_dry_run:
                grant.allocation.set_usage(name, used)
    return is_whole


def budgets(prices: dict[str, Decimal]) -> str:
    """An account has one budget, so its allocations add up, from the first's beginning to the last's end."""
    by_account = defaultdict(list)
    for grant in grants():
        by_account[grant.account].append(grant)
    sections = []
    for account, own in sorted(by_account.items()):
        if any(hours and name not in prices for grant in own for name, hours in grant.hours.items()):
            raise Failure(f"{account} has accelerator hours: give their price with --gpu-hour")
        amount = sum(hours * prices.get(name, 0) for grant in own for name, hours in grant.hours.items())
        lines = [f"[accounts.{json.dumps(account, ensure_ascii=False)}]", f"budget = {amount:.2f}"]
        for key, days, pick in ("from", [it.since for it in own], min), ("until", [it.until for it in own], max):
            if all(days):
                lines.append(f"{key} = {pick(day for day in days if day)}")
        sections.append("\n".join(lines) + "\n")
    return "\n".join(sections)


def put_into(path: Path, sections: str) -> None:
    """Replaces our lines and keeps all others. A file that would not be TOML is left as it was."""
    if sys.version_info < (3, 11):
        raise Failure("--into needs Python 3.11; without it, the budgets are printed")
    import tomllib

    path = path.resolve()
    before, _, rest = (path.read_text() if path.exists() else "").partition(BEGIN)
    if rest and END not in rest:
        raise Failure(f"{path} has lost the line {END!r}")
    text = before + ("\n" if before and not before.endswith("\n") else "") + BEGIN + sections + END + rest.partition(END)[2]
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise Failure(f"{path} is unchanged, since it would be wrong: {error}. Is the account there already?") from None
    main = path.with_name("sledger.toml")
    if path != main and main.exists() and "accounts" in tomllib.loads(main.read_text()):
        raise Failure(f"[accounts] may be in only one file: first move it from {main} to {path}")
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        draft.write(text)
    if path.exists():
        shutil.copymode(path, draft.name)
        os.chown(draft.name, path.stat().st_uid if os.geteuid() == 0 else -1, path.stat().st_gid)
    else:
        os.chmod(draft.name, 0o644)
    os.replace(draft.name, path)


def price(text: str) -> Decimal:
    if not 0 <= float(text) < 1e9:
        raise ValueError(text)
    return Decimal(text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("usage").add_argument("-n", "--dry-run", action="store_true", help="only print the figures")
    of_budgets = commands.add_parser("budgets")
    of_budgets.add_argument("--cpu-hour", type=price, required=True, metavar="PRICE", help="what a core hour is worth")
    of_budgets.add_argument("--gpu-hour", type=price, metavar="PRICE", help="and an accelerator hour")
    of_budgets.add_argument("--into", type=Path, metavar="FILE", help="update this billing.toml, and print nothing")
    arguments = parser.parse_args()
    try:
        if arguments.command == "usage":
            return 0 if set_usage(arguments.dry_run) else 1
        prices = {CORE_HOURS: arguments.cpu_hour, GPU_HOURS: arguments.gpu_hour}
        sections = budgets({name: amount for name, amount in prices.items() if amount is not None})
        if arguments.into:
            put_into(arguments.into, sections)
        else:
            print(sections, end="")
    except (Failure, OSError) as failure:
        warn(str(failure))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
