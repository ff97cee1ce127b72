"""`events` and `explain`."""

from __future__ import annotations

import re
import time
from argparse import ArgumentParser, Namespace
from typing import Any

from rayherd.cli.options import cluster_command, natural, target_of
from rayherd.console import failures
from rayherd.console.output import duration, event_line, print_json, print_result, say
from rayherd.model.passes import Policy
from rayherd.model.phases import LIFECYCLE, Phase
from rayherd.model.state import Scope
from rayherd.monitoring.summary import UNKNOWN, last_seen_text, summary
from rayherd.operations import apps
from rayherd.operations.exits import Exit, Refused
from rayherd.operations.fleet import find_host
from rayherd.reconciler.cluster import Pass
from rayherd.state.evidence import evidence_of
from rayherd.state.store import Store


def configure_events(parser: ArgumentParser) -> None:
    cluster_command(parser, events)
    parser.add_argument("--host", help="only this host's")
    parser.add_argument("--lines", type=natural, default=50, help="how many (default: %(default)s)")


def configure_explain(parser: ArgumentParser) -> None:
    cluster_command(parser, explain)
    parser.add_argument("host", help="its name or its address, or the name of an application")


def events(options: Namespace) -> int:
    store = Store(target_of(options).paths.database, read_only=True)
    history = store.events(options.lines, options.host)
    text = "\n".join(map(event_line, history)) or "No events."
    print_result(options.json, {"events": history}, text)
    return Exit.OK


def explain(options: Namespace) -> int:
    with target_of(options).open_to_look() as cluster:
        result = cluster.preview(Policy())
        try:
            name = find_host(result, options.host)
        except Refused:
            if options.host not in {*result.spec.apps, *result.plan.observed.apps}:
                raise
            return apps.explain(cluster, result, options.host, options.json)
        history, evidence = cluster.store.events(10, name), evidence_of(cluster.paths, name)
    report = summary(result, result.plan.observed)
    entry: dict[str, Any] = next(
        (e for e in (*report["nodes"], *report["spare_hosts"]) if e["host"] == name), {}
    )
    state = (
        entry.get("phase")
        or entry.get("state")
        or result.plan.observed.record.cordons.active[name].kind
    )
    why = entry.get("reason") or "no node is needed on it"
    next_step = _what_would_change_it(result, name, entry)
    failure = next((f for f in report["failures"] if f["host"] == name), None)
    if options.json:
        fields = {"host": name, "state": state, "why": why, "last_seen": entry.get("last_seen")}
        fields |= {"next": next_step, "failure": failure, "evidence": evidence, "events": history}
        print_json(fields)
        return Exit.OK
    since = f" for {duration(time.time() - entry['since'])}" if "since" in entry else ""
    if state == UNKNOWN:
        since, why = "", ", ".join(filter(None, (why, last_seen_text(entry))))
    if failure and state == "backed_off":
        why = "its last node has failed"  # The next lines say how, and when it is tried again.
    say(f"{name} is {state.replace('_', ' ')}{since}: {why}.\n{next_step}")
    if failure:
        entries = failures.open_failures(result.plan.observed)
        say("\n" + failures.describe(result, next(b for b in entries if b.host == name)))
    for each in evidence:
        ending = f"had died when seen at {each.time}: {each.cause}"
        say(f"\nIts Ray {ending if each.kind == 'died' else f'was stopped at {each.time}'}.")
    if evidence:
        say("`rayherd logs --ray` shows the last lines of Ray's logs.")
    if history:
        say("\n" + "\n".join(map(event_line, history)))
    return Exit.OK


def _what_would_change_it(result: Pass, name: str, entry: dict[str, Any]) -> str:
    state, spec = result.plan.observed, result.spec
    for change in result.plan.changes:
        if change.host == name and change.action != "adopt":
            return f"Next, when its turn comes: {change.action}, because {change.reason}."
    for notice in result.plan.notices:
        if name in re.split(r"[\s(),]+|[:.](?:\s|$)", notice.message):
            return notice.message
    if name in state.record.cordons.active:
        return "`rayherd uncordon` puts it back in use."
    node_type, phase = spec.node_types.get(entry["node_type"]), entry.get("phase")
    if phase is Phase.RUNNING and node_type:
        if entry["head"]:
            return "As the head, it stays until `rayherd down`."
        peers = sum(
            n.node_type == node_type.name and n.phase is phase for n in state.nodes.values()
        )
        workers = sum(not n.is_head and n.phase is phase for n in state.nodes.values())
        if peers <= node_type.min_workers or workers <= spec.min_workers:
            return "min_workers keeps it. Lower that to let it leave when idle."
        idle_s, limit = entry["idle_s"], duration(node_type.idle_timeout_s)
        now = "It is busy" if idle_s is None else f"It has been idle for {duration(idle_s)}"
        return f"{now}. It leaves after {limit} idle, unless a driver or waiting demand needs it."
    if phase == UNKNOWN:
        return "Nothing is done about it until it can be seen."
    if phase:
        stage = LIFECYCLE[phase]
        seconds = getattr(spec.timeouts, stage.timeout) if stage.timeout else None
        return f"It {stage.meaning}{f', for at most {duration(seconds)}' if seconds else ''}."
    if state.record.intent.scope is not Scope.FULL:
        return "No node is started until `rayherd up`."
    if backoff := next((b for b in failures.open_failures(state) if b.host == name), None):
        return f"It {failures.retry_text(backoff)}."
    return f"It is started when min_workers or demand needs another {entry['node_type']}."
