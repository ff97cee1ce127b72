"""`run`: passes in a loop."""

from __future__ import annotations

import threading
import time
from argparse import SUPPRESS, ArgumentParser, Namespace

from rayherd.cli.autoscaling.reconcile import PASS_ERRORS
from rayherd.cli.options import add_verbose, cluster_command, natural, target_of
from rayherd.cli.signals import exit_after_sigterm, on_hangup, signals_held
from rayherd.console.output import (
    clock,
    complain,
    notice_line,
    outlive_the_terminal,
    print_problems,
    say,
)
from rayherd.console.progress import Lines
from rayherd.model.events import Notice, Severity
from rayherd.operations.exits import Exit
from rayherd.reconciler import idling, loops
from rayherd.reconciler.accounting import Accounts
from rayherd.reconciler.cluster import Cluster, Pass
from rayherd.reconciler.on_head import OnHeadCluster
from rayherd.reconciler.raylet_watcher import RayletWatcher
from rayherd.state.paths import Locked

_RELOAD_S = 1.0
_AFTER_AN_ERROR_S = 5.0
#: How long a signal waits for the pass under way.
_LAST_PASS_S = 3
#: How long after SIGTERM `run` exits, whatever it is stuck in.
_EXIT_WITHIN_S = 8.0


def configure_run(parser: ArgumentParser) -> None:
    cluster_command(parser, run, reports=False)
    parser.add_argument(
        "--interval",
        type=float,
        help="seconds between two reconciles (default: whenever something changes)",
    )
    parser.add_argument(
        "--watch-hosts",
        type=natural,
        default=200,
        metavar="N",
        help="watch Ray's processes over SSH on at most this many hosts (default: %(default)s)",
    )
    parser.add_argument(
        "--metrics-port", type=natural, help="serve Prometheus metrics, and /targets, on this port"
    )
    parser.add_argument(
        "--metrics-address", default="127.0.0.1", help="and on this address (default: %(default)s)"
    )
    # For the controller in the cluster, whose `file` is the folder of the head's node.
    parser.add_argument("--on-head", help=SUPPRESS)
    add_verbose(parser)


def run(options: Namespace) -> int:
    exit_after_sigterm(_EXIT_WITHIN_S, Exit.OK)
    on_hangup(lambda: None)  # Until there is a loop to tell.
    outlive_the_terminal()
    with _open(options) as cluster:
        print_problems(cluster.problems)
        try:
            _Loop(cluster, options).forever()
        except KeyboardInterrupt:
            say("Stopped. Running jobs carry on, and the next reconcile records their results.")
    return Exit.OK


def _open(options: Namespace) -> Cluster:
    if options.on_head:
        return OnHeadCluster(options.file, options.cluster_name, options.on_head)
    return target_of(options).open(falls_back=True)


class _Loop:
    def __init__(self, cluster: Cluster, options: Namespace) -> None:
        self._cluster, self._interval = cluster, options.interval
        self._view = Lines(dated=True, steps=False)
        self._watcher = RayletWatcher(options.watch_hosts)
        self._told: set[str] = set()
        self._reloaded_at, self._reload_cpu_s = float("-inf"), 0.0
        self._hung_up = self._reload_is_owed = False
        self._sampler = threading.Thread()
        self._metrics = None
        if options.metrics_port is not None:
            from rayherd.monitoring.metrics import Metrics

            self._metrics = Metrics(cluster)
            self._metrics.serve(options.metrics_address, options.metrics_port)

    def forever(self) -> None:
        on_hangup(self._hang_up)
        say(f"Healing and scaling {self._cluster.spec.name}.")
        had_news = True
        while True:
            with signals_held(_LAST_PASS_S):
                self._reload(had_news)
                self._watcher.news.clear()
                self._cluster.exited_raylets = self._watcher.exited
                began, activity = time.process_time(), self._cluster.jobs.activity()
                try:
                    result = self._pass()
                except Locked:
                    # An operator's command is at work, and may have read newer files than ours.
                    self._reloaded_at, had_news = float("-inf"), True
                    time.sleep(_RELOAD_S)
                    continue
            if result and result.rival and self._cluster.spec.on_head and self._give_way():
                return
            had_news = self._wait(result, activity, time.process_time() - began)

    def _give_way(self) -> bool:
        """An operator who takes over does not know of our jobs, whose results would undo theirs."""
        jobs = self._cluster.jobs.reports()
        if not any(node.job.id in jobs for node in self._cluster.store.load().nodes.values()):
            return False
        loops.interrupt(self._cluster)
        self._cluster.store.close()
        for file in self._cluster.paths.root.glob(f"{self._cluster.paths.database.name}*"):
            file.unlink()
        say("An operator has taken over. The next start adopts what runs then.")
        return True

    def _wait(self, result: Pass | None, activity: object, cpu_s: float) -> bool:
        """Until the next pass is due. False if the cluster is idle, and only time has passed."""
        cluster, watcher = self._cluster, self._watcher
        pause = self._interval or max(cluster.plugins.provider.poll_interval_s, cpu_s / loops.DUTY)
        if not self._interval and not (result and (result.seen.ray or result.plan.busy)):
            pause = max(pause, _AFTER_AN_ERROR_S / (10 if cluster.spec.standby_heads else 1))
        elif not self._interval and result and idling.is_settled(result):
            pause = max(pause, idling.idle_pause(cpu_s))
            return idling.wait_for_change(cluster, pause, watcher.news, lambda: self._hung_up)
        loops.await_news(cluster, activity, pause, lambda: self._hung_up or watcher.news.is_set())
        return True

    def _hang_up(self) -> None:
        self._hung_up = True

    def _reload(self, had_news: bool) -> None:
        cost, had_news = self._reload_cpu_s, had_news or self._reload_is_owed
        pause = max(_RELOAD_S, cost / loops.DUTY) if had_news else idling.idle_pause(cost)
        if self._hung_up:
            self._hung_up = False
            say(f"{clock(time.time())} SIGHUP: reading the files again.")
        elif time.monotonic() < self._reloaded_at + pause:
            self._reload_is_owed |= had_news
            return
        self._reload_is_owed = False
        self._reloaded_at, began = time.monotonic(), time.process_time()
        try:
            self._cluster.reload()
        except PASS_ERRORS as error:
            self._tell([Notice(Severity.ERROR, "failed", str(error))], keep_others=True)
        self._reload_cpu_s = time.process_time() - began

    def _pass(self) -> Pass | None:
        """None if it has failed."""
        try:
            result = self._view.follow(loops.reconcile(self._cluster))
        except PASS_ERRORS as error:
            if self._metrics:
                self._metrics.update(None)
            self._tell([Notice(Severity.ERROR, "failed", str(error))])
            return None
        if self._metrics:
            self._metrics.update(result)
            self._metrics.update_targets(result)
        self._watcher.follow(result, self._cluster.plugins.installer)
        if not self._sampler.is_alive() and (sample := Accounts(self._cluster, result).due()):
            self._sampler = threading.Thread(target=sample, daemon=True)
            self._sampler.start()
        would = [] if result.applied or result.rival else result.plan.changes
        self._tell(
            [
                *result.plan.notices,
                *(Notice(Severity.WARNING, "", f"it would {c.action} {c.host}") for c in would),
            ]
        )
        return result

    def _tell(self, notices: list[Notice], keep_others: bool = False) -> None:
        """Say each thing when it becomes true, not ten times a second."""
        lines = dict.fromkeys(map(notice_line, notices))
        for line in lines:
            if line not in self._told:
                complain(f"{clock(time.time())} {line}")
        self._told = {*lines, *(self._told if keep_others else ())}
