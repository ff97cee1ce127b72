"""`doctor`."""

from __future__ import annotations

import time
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from rayherd.cli.options import cluster_command, target_of
from rayherd.console.output import count, finding_text, print_problems, print_result
from rayherd.doctor.checks import check_notices
from rayherd.model.events import Severity
from rayherd.model.passes import Policy
from rayherd.model.state import Scope
from rayherd.operations.diagnose import diagnose
from rayherd.operations.exits import Exit
from rayherd.operations.fleet import Fleet


def configure_doctor(parser: ArgumentParser) -> None:
    cluster_command(parser, doctor)
    parser.add_argument(
        "--node", action="append", default=[], metavar="HOST", help="only this host; repeatable"
    )


def doctor(options: Namespace) -> int:
    with target_of(options).open_to_look() as cluster:
        print_problems(cluster.problems)
        # As `up` would look: an unattended pass asks nobody about a cluster that is down.
        result = cluster.preview(Policy(Scope.FULL, time.time()))
        fleet = Fleet(result)
        chosen = [fleet.find(name) for name in options.node] or [
            host for host in fleet.hosts() if host.ready
        ]
        installed = chosen if cluster.plugins.installer.manages_hosts else []
        hosts = [instance.name for instance in installed if not result.starts_itself(instance)]
        findings = [asdict(finding) for finding in check_notices(result.seen.notices)]
        findings += diagnose(cluster, result, hosts)
        findings += map(asdict, cluster.plugins.registry.doctor_checks(cluster.spec, chosen))
    errors = sum(finding["severity"] is Severity.ERROR for finding in findings)
    verdict = f"{count(errors, 'error')}, {count(len(findings) - errors, 'warning')}"
    last = f"Checked {count(len(hosts), 'host')}: {verdict if findings else 'nothing found'}."
    text = "\n".join([*map(finding_text, findings), last])
    print_result(options.json, {"ok": not errors, "hosts": hosts, "findings": findings}, text)
    return Exit.PARTIAL if errors else Exit.OK
