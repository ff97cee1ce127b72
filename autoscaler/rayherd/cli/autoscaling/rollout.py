"""`rollout status`, `history`, `pause`, `resume` and `undo`."""

from __future__ import annotations

import time
from argparse import ArgumentParser, Namespace
from functools import partial
from typing import Any

from rayherd.cli.options import add_verbose, cluster_command, natural, target_of
from rayherd.console import failures, progress
from rayherd.console.output import clock, print_json, print_notices, print_result, say, table
from rayherd.model.passes import Policy
from rayherd.model.state import ClusterState
from rayherd.operations import apps
from rayherd.operations.exits import Exit, Refused
from rayherd.planning import amendments
from rayherd.planning.rollout.report import RolloutPhase, report_progress
from rayherd.planning.view import ClusterView
from rayherd.reconciler import loops
from rayherd.reconciler.cluster import Cluster, Pass

_MEANINGS = {
    RolloutPhase.COMPLETE: "is on every worker",
    RolloutPhase.CANARY: "is being tried on a canary",
    RolloutPhase.ROLLING: "is being rolled out",
    RolloutPhase.PAUSED: "is paused",
    RolloutPhase.NEEDS_UP: "waits for `rayherd up`",
    RolloutPhase.HALTED: "is halted",
    RolloutPhase.UNDONE: "was undone",
}


def configure_rollout(parser: ArgumentParser) -> None:
    verbs = parser.add_subparsers(dest="verb", metavar="VERB", required=True)
    parsers = {}
    for name, handler, text in (
        ("status", status, "Show how far the latest revision has got."),
        ("history", history, "List the revisions."),
        ("pause", partial(_set_paused, True), "Start no further batch until `resume`."),
        ("resume", partial(_set_paused, False), "Go on after a pause, a halt or an undo."),
        ("undo", undo, "Return the workers to the last known-good revision."),
    ):
        parsers[name] = verbs.add_parser(name, help=text, description=text)
        cluster_command(parsers[name], handler)
    parsers["undo"].add_argument("--to-revision", type=natural, help="its number in `history`")
    add_verbose(parsers["undo"])
    for name in ("history", "undo"):
        parsers[name].add_argument(
            "--app", metavar="NAME", help="this application, not the workers"
        )


def _open(options: Namespace, read_only: bool = False) -> Cluster:
    # A file that is broken is the likeliest reason to look at a rollout, or to stop one.
    return target_of(options).open_to_change(read_only=read_only, falls_back=True)


def status(options: Namespace) -> int:
    with _open(options, read_only=True) as cluster:
        return _show(cluster.preview(Policy()), options)


def _show(result: Pass, options: Namespace) -> int:
    view = ClusterView.of(result.spec, result.plan.observed, result.seen, Policy(), time.time())
    report = report_progress(view)
    halt = result.plan.state.record.rollout.halt
    failure = halt.failure if halt else None
    if options.json:
        found = failure and failures.details(result, failure)
        fields = {"cluster": result.spec.name, "ok": not failure, "rollout": report}
        print_json(fields | {"failure": found, "notices": result.plan.notices})
    elif report.revision is None:
        say(f"{result.spec.name} has no revision yet. `rayherd up` makes the first.")
    else:
        say(f"{result.spec.name}: revision {report.revision} {_MEANINGS[report.phase]}.")
        rows = [
            (t.name, t.known_good or "none", t.updated, t.outdated, ", ".join(t.canaries))
            for t in report.node_types
        ]
        say(table([("NODE TYPE", "KNOWN GOOD", "UPDATED", "OUTDATED", "CANARY"), *rows]))
        if failure:
            say(failures.describe(result, failure))
        print_notices(result.plan.notices)
    return Exit.PARTIAL if failure else Exit.OK


def history(options: Namespace) -> int:
    with _open(options, read_only=True) as cluster:
        result = cluster.preview(Policy())
    if options.app:
        return apps.history(result, options.app, options.json)
    revisions = _history(result.plan.observed)
    rows = [
        (
            entry["number"],
            clock(entry["seen_at"]),
            entry["status"].replace("_", " "),
            ", ".join(entry["changed"]),
            ", ".join(entry["in_use_for"]),
        )
        for entry in revisions
    ]
    header = ("REVISION", "FIRST SEEN", "STATUS", "CHANGED", "NEW NODES USE IT")
    text = table([header, *rows]) if rows else "No revisions."
    print_result(options.json, {"revisions": revisions}, text)
    return Exit.OK


def _history(state: ClusterState) -> list[dict[str, Any]]:
    rollout = state.record.rollout
    return [
        {
            "number": record.number,
            "id": key,
            "seen_at": record.seen_at,
            "status": record.status,
            "changed": record.changed,
            "latest": key == rollout.latest,
            "in_use_for": [name for name, good in rollout.known_good.items() if good == key],
        }
        for key, record in sorted(state.revisions.items(), key=lambda item: item[1].number)
    ]


def _set_paused(paused: bool, options: Namespace) -> int:
    with _open(options) as cluster:
        cluster.amend(lambda state: amendments.set_paused(state, paused, time.time()))
    text = "Rollouts are paused." if paused else "The rollout goes on at the next pass."
    print_result(options.json, {"ok": True, "paused": paused}, text)
    return Exit.OK


def undo(options: Namespace) -> int:
    with _open(options) as cluster:
        if cluster.file_error:
            raise cluster.file_error
        if options.app:
            return apps.undo(cluster, options.app, options.to_revision, options.json)
        before = cluster.preview(Policy())
        state, latest = before.plan.observed, before.seen.latest
        target_id = amendments.revision_to_return_to(state, options.to_revision)
        target = cluster.revisions.stored(target_id) if target_id else None
        if target is None:
            raise Refused(
                "There is no such earlier revision. `rayherd rollout history` lists them."
            )
        if amendments.needs_another_head(state, latest, target, before.spec):
            raise Refused(
                "That revision has another version of Ray, or other security or storage, which "
                "workers cannot return to without the head. Restore the cluster file, and run "
                "`rayherd up`."
            )
        worker_types = [t.name for t in before.spec.worker_types if t.name in target.templates]
        cluster.amend(
            lambda stored: amendments.undo(stored, state, target.id, worker_types, time.time())
        )
        result = progress.choose(options.json).follow(loops.converge(cluster, Policy(), None))
    return max(_show(result, options), Exit.OK if result.ok else Exit.PARTIAL)
