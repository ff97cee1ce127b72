"""`usage`."""

from __future__ import annotations

import contextlib
import csv
import sys
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from functools import reduce

from rayherd.cli.options import cluster_command, natural, target_of
from rayherd.config.loader import BadInput, cluster_name, parse
from rayherd.console.output import duration, print_json, say, table
from rayherd.model.passes import Policy
from rayherd.model.usage import HostUsage, Usage, UserUsage
from rayherd.operations.exits import Exit, Refused
from rayherd.reconciler.accounting import Accounts
from rayherd.registry import PluginError
from rayherd.state.paths import StatePaths
from rayherd.state.usage_file import KEPT_DAYS, read_usage, read_user_usage

Rows = Sequence[tuple[date, HostUsage]]
_NONE = "No usage is on record for these days. `run` and `reconcile` record it."
_BARS = "▁▂▃▄▅▆▇█"


def configure_usage(parser: ArgumentParser) -> None:
    cluster_command(parser, usage)
    parser.add_argument(
        "--days", type=natural, default=7, help="how many, today included (default: %(default)s)"
    )
    parser.add_argument("--csv", action="store_true", help="print a row for each day")
    parser.add_argument(
        "--by", choices=("host", "user"), default="host", help="default: %(default)s"
    )


def usage(options: Namespace) -> int:
    if not 1 <= options.days <= KEPT_DAYS:
        raise Refused(f"--days must be from 1 to {KEPT_DAYS}, as no more are kept.")
    if options.csv and options.json:
        raise Refused("Choose either --csv or --json.")
    name = options.cluster_name or cluster_name(options.file)
    days = [date.today() - timedelta(ago) for ago in reversed(range(options.days))]
    _fetch_from_the_heads(options)
    if options.by == "user":
        return _by_user(options, name, days)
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
        say(_NONE)
    return Exit.OK


def _fetch_from_the_heads(options: Namespace) -> None:
    """Without them, or with a broken file, it shows what is on record here."""
    with contextlib.suppress(BadInput, PluginError):
        if parse(options.file).config.get("run_on_head"):
            with target_of(options).open_to_look() as cluster:
                Accounts(cluster, cluster.preview(Policy())).fetch_from_the_heads()


def _by_user(options: Namespace, name: str, days: Sequence[date]) -> int:
    rows = sorted(read_user_usage(StatePaths.of(name).usage, days[0]))
    totals = [
        UserUsage(
            user,
            round(sum(row.cpu_s for _, row in rows if row.user == user), 1),
            round(sum(row.gpu_s for _, row in rows if row.user == user), 1),
        )
        for user in {row.user for _, row in rows}
    ]
    totals.sort(key=lambda total: (-total.gpu_s, -total.cpu_s))
    if options.csv:
        cells = ([day, _as_text(r.user), round(r.cpu_s, 1), round(r.gpu_s, 1)] for day, r in rows)
        csv.writer(sys.stdout).writerows([["day", *UserUsage._fields], *cells])
    elif options.json:
        by_day = [{"day": day, **row._asdict()} for day, row in rows]
        print_json({"cluster": name, "users": [t._asdict() for t in totals], "days": by_day})
    elif rows:
        hours = [(t.user or "-", f"{t.cpu_s / 3600:.2f}", f"{t.gpu_s / 3600:.2f}") for t in totals]
        say(f"Usage of {name} from {days[0]} to {days[-1]}.\n")
        say(table([("USER", "CPU HOURS", "GPU HOURS"), *hours]))
    else:
        say(_NONE)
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
