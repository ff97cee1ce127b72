"""`usage`."""

from __future__ import annotations

import csv
import sys
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from functools import reduce

from rayherd.cli.options import cluster_command, natural
from rayherd.config.loader import cluster_name
from rayherd.console.output import duration, print_json, say, table
from rayherd.model.usage import HostUsage, Usage
from rayherd.operations.exits import Exit, Refused
from rayherd.state.paths import StatePaths
from rayherd.state.usage_file import KEPT_DAYS, read_usage

Rows = Sequence[tuple[date, HostUsage]]
_BARS = "▁▂▃▄▅▆▇█"


def configure_usage(parser: ArgumentParser) -> None:
    cluster_command(parser, usage)
    parser.add_argument(
        "--days", type=natural, default=7, help="how many, today included (default: %(default)s)"
    )
    parser.add_argument("--csv", action="store_true", help="print a row for each day and host")


def usage(options: Namespace) -> int:
    if not 1 <= options.days <= KEPT_DAYS:
        raise Refused(f"--days must be from 1 to {KEPT_DAYS}, as no more are kept.")
    if options.csv and options.json:
        raise Refused("Choose either --csv or --json.")
    name = options.cluster_name or cluster_name(options.file)
    days = [date.today() - timedelta(ago) for ago in reversed(range(options.days))]
    rows = read_usage(StatePaths.of(name).usage, days[0])
    by_type, by_host = _group(rows, lambda r: r.node_type), _group(rows, lambda r: r.host)
    if options.csv:
        _write_csv(rows)
    elif options.json:
        print_json(
            {
                "cluster": name,
                "node_types": [{"node_type": k, **_total(v)} for k, v in by_type.items()],
                "hosts": [{"host": k, **_total(v)} for k, v in by_host.items()],
                "days": [
                    {"day": day, "host": r.host, "node_type": r.node_type, **_rounded(r.usage)}
                    for day, r in rows
                ],
            }
        )
    elif rows:
        say(f"Usage of {name} from {days[0]} to {days[-1]}. Each bar is one day's busy share.\n")
        say(f"{_table('NODE TYPE', by_type, days)}\n\n{_table('HOST', by_host, days)}")
    else:
        say("No usage is on record for these days. `run` and `reconcile` record it.")
    return Exit.OK


def _group(rows: Rows, key: Callable[[HostUsage], str]) -> dict[str, dict[date, Usage]]:
    groups: dict[str, dict[date, Usage]] = defaultdict(lambda: defaultdict(Usage))
    for day, row in rows:
        groups[key(row)][day] = groups[key(row)][day].plus(row.usage)
    return dict(sorted(groups.items()))


def _total(by_day: dict[date, Usage]) -> dict[str, float]:
    return _rounded(reduce(Usage.plus, by_day.values()))


def _rounded(usage: Usage) -> dict[str, float]:
    return {name: round(seconds, 1) for name, seconds in usage._asdict().items()}


def _table(heading: str, groups: dict[str, dict[date, Usage]], days: list[date]) -> str:
    rows = [(heading, "BUSY", "IDLE", "FREE", "CPU", "GPU", "BY DAY")]
    for name, by_day in groups.items():
        total = reduce(Usage.plus, by_day.values())
        rows.append(
            (
                name,
                duration(total.busy_s),
                duration(total.idle_s),
                duration(total.free_s),
                _percent(total.cpu_used_s, total.cpu_total_s),
                _percent(total.gpu_used_s, total.gpu_total_s),
                "".join(_bar(by_day.get(day, Usage()).busy_share) for day in days),
            )
        )
    return table(rows)


def _percent(part: float, whole: float) -> str:
    return f"{part / whole:.0%}" if whole else "-"


def _bar(share: float | None) -> str:
    return "." if share is None else _BARS[round(share * (len(_BARS) - 1))]


def _write_csv(rows: Rows) -> None:
    writer = csv.writer(sys.stdout)
    writer.writerow(["day", "host", "node_type", *Usage._fields])
    for day, (host, node_type, seconds) in rows:
        writer.writerow([day, _as_text(host), _as_text(node_type), *_rounded(seconds).values()])


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@", "\t", "\r")) else name
