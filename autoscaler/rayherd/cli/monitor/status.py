"""`status`."""

from __future__ import annotations

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from typing import Any

from rayherd.cli.errors import exit_code, problems_of
from rayherd.cli.monitor.jobs import job_table
from rayherd.cli.options import add_verbose, cluster_command, target_of
from rayherd.console.output import (
    change_table,
    duration,
    notice_line,
    plain,
    price_note,
    print_result,
    table,
)
from rayherd.monitoring.summary import UNKNOWN, last_seen_text
from rayherd.operations.exits import Exit
from rayherd.operations.reports import status_report
from rayherd.reconciler.cluster import Cluster

_BAR_WIDTH = 20
_LONGEST_REST_S = 5.0
_TROUBLE = r"\b(unhealthy|failed|sick|lost|stranded|backed off|infeasible)\b"
_WANTED = {
    "unknown": "not up",
    "down": "taken down",
    "head_only": "head only, until the next `up`",
    "min_workers": "at its minimum, until the next `up`",
}


def configure_status(parser: ArgumentParser) -> None:
    cluster_command(parser, status)
    parser.add_argument("--watch", action="store_true", help="keep the view up to date")
    parser.add_argument("--check", action="store_true", help="exit with 3 unless it is healthy")
    add_verbose(parser)


def status(options: Namespace) -> int:
    with target_of(options).open_to_look(falls_back=True) as cluster:
        if options.watch:
            _watch(cluster, options.json)
            return Exit.OK
        report = status_report(cluster)
    print_result(options.json, report | problems_of(cluster.file_error), render(report))
    if options.check and not report["healthy"]:
        return Exit.PARTIAL
    return exit_code(cluster.file_error)


def _watch(cluster: Cluster, as_json: bool) -> None:
    from rich.live import Live
    from rich.text import Text

    try:
        with Live(auto_refresh=False, screen=not as_json, redirect_stdout=False) as live:
            while True:
                began, report = time.monotonic(), status_report(cluster)
                # With many past jobs, each look is real work for the GCS.
                rest_s = max(1.0, 4 * (time.monotonic() - began))
                if live.console.is_terminal and not as_json:
                    text = Text(plain(render(report)), no_wrap=True, overflow="ellipsis")
                    text.highlight_regex(r"\brunning\b|#+(?=[.\]])", "green")
                    text.highlight_regex(_TROUBLE, "red")
                    live.update(text, refresh=True)
                else:
                    print_result(as_json, report, render(report) + "\n")
                time.sleep(
                    max(min(rest_s, _LONGEST_REST_S), cluster.plugins.provider.poll_interval_s)
                )
                cluster.reload()
    except KeyboardInterrupt:
        return


def render(report: Mapping[str, Any]) -> str:
    now, nodes = time.time(), report["nodes"]
    running = sum(node["phase"] in ("running", "updating") for node in nodes)
    causes = ", and ".join(report["unhealthy_because"])
    title = ["healthy" if report["healthy"] else f"unhealthy ({causes})"]
    title += [f"{running} of {len(nodes)} nodes running" if nodes else "no nodes"]
    title += [_WANTED[report["wanted"]]] if report["wanted"] in _WANTED else []
    title += ["Ray cannot be seen"] if nodes and not report["ray_reachable"] else []
    if report["price_per_hour"] is not None:
        title.append(f"{report['price_per_hour']:g} per hour")
    if report["last_good_pass"]:
        title.append(f"last successful reconcile {duration(now - report['last_good_pass'])} ago")
    parts = [f"{report['cluster']}: {'; '.join(title)}"]
    parts += [notice_line(notice) for notice in report["notices"] if notice.code != "infeasible"]
    if use := report["resources"]:
        parts.append(table([(name, _bar(u), _amounts(name, u)) for name, u in use.items()]))
    if report["demand"] and (rows := _demand_rows(report["demand"])):
        parts.append("Demand:\n" + table(rows, indent="  "))
    if report["changes"]:
        parts.append("The next reconcile would:\n" + change_table(report["changes"]))
    rows = [_node_row(node, now) for node in nodes]
    rows += [
        (s["host"], s["node_type"], s["state"].replace("_", " "), "", "", s["reason"])
        for s in report["spare_hosts"]
    ]
    if rows:
        parts.append(table([("HOST", "TYPE", "STATE", "FOR", "CPU", "NOTE"), *rows]))
    if rows := [_standby_row(standby) for standby in report["standbys"]]:
        parts.append(table([("STANDBY", "STATE", "BEHIND"), *rows]))
    if rows := [_app_row(app, now) for app in report["apps"]]:
        parts.append(table([("APP", "KIND", "STATE", "FOR", "NOTE"), *rows]))
    parts += [job_table(report["jobs"])] if report["jobs"] else []
    parts += [
        f"{f['node_type']} is backed off: {f['summary']}"
        for f in report["failures"]
        if not f["host"]
    ]
    return "\n\n".join(parts)


def _node_row(node: Mapping[str, Any], now: float) -> tuple[str, ...]:
    cpu = node["resources"].get("CPU")
    note = node["reason"] if node["phase"] != "running" else node["ray_status"] or ""
    if node["phase"] == "running" and node["idle_s"] is not None:
        note = f"idle for {duration(node['idle_s'])}"
    notes = ["head" if node["head"] else "", node["hold"], node["hold_reason"], note]
    notes.append(last_seen_text(node))
    return (
        node["host"],
        node["node_type"],
        node["phase"],
        "" if node["phase"] == UNKNOWN else duration(now - node["since"]),
        f"{_bar(cpu, 8)} {_amounts('CPU', cpu)}" if cpu else "",
        ", ".join(filter(None, notes)) + price_note(node["price_per_hour"]),
    )


def _standby_row(standby: Mapping[str, Any]) -> tuple[str, ...]:
    behind = standby["behind_s"]
    return standby["host"], standby["state"], UNKNOWN if behind is None else duration(behind)


def _app_row(app: Mapping[str, Any], now: float) -> tuple[str, ...]:
    lasted = duration(now - app["since"]) if app["since"] and app["phase"] != UNKNOWN else ""
    urls = app["urls"]
    where = f"{urls[0]} and {len(urls) - 1} more" if len(urls) > 1 else "".join(urls)
    note = last_seen_text(app) or app["message"] or app["submission_id"] or where
    return app["name"], app["kind"], app["phase"], lasted, note


def _demand_rows(demand: Mapping[str, Any]) -> list[tuple[str, ...]]:
    rows = [("pending", f"{r['count']} x {r['shape']}", "") for r in demand["requests"]]
    rows += [("pending", group["shape"], "") for group in demand["placement_groups"]]
    rows += [("reserved", f"{r['count']} x {r['shape']}", "") for r in demand["reserved"]]
    for state in ("waiting", "infeasible"):
        rows += [(state, f"{u['count']} x {u['shape']}", u["reason"]) for u in demand[state]]
    return list(rows)


def _bar(use: Mapping[str, float], width: int = _BAR_WIDTH) -> str:
    filled = round(width * use["used"] / use["total"]) if use["total"] else 0
    return f"[{'#' * filled:.<{width}}]"


def _amounts(name: str, use: Mapping[str, float]) -> str:
    if name.endswith("memory"):
        return f"{use['used'] / 2**30:.1f}/{use['total'] / 2**30:.1f} GiB"
    return f"{use['used']:g}/{use['total']:g}"
