"""`jobs`."""

from __future__ import annotations

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence

from rayherd.api import did_you_mean
from rayherd.cli.options import cluster_command, natural, target_of
from rayherd.console.output import clock, complain, duration, print_result, table
from rayherd.model.passes import Policy
from rayherd.model.ray_jobs import RayJob
from rayherd.operations.exits import Exit, Refused
from rayherd.ray_client.gcs_errors import GcsError
from rayherd.reconciler.accounting import Accounts

_COMMAND_WIDTH = 50


def configure_jobs(parser: ArgumentParser) -> None:
    cluster_command(parser, jobs)
    parser.add_argument("--id", help="show this one's result and last lines")
    parser.add_argument("--user", help="only this person's")
    parser.add_argument(
        "--ended", type=natural, default=20, help="how many that have ended (default: %(default)s)"
    )


def jobs(options: Namespace) -> int:
    with target_of(options).open_to_look(falls_back=True) as cluster:
        accounts = Accounts(cluster, result := cluster.preview(Policy()))
        if result.plan.observed.record.is_up and not result.seen.ray:
            causes = " ".join(notice.message for notice in result.seen.notices)
            raise ConnectionError(f"Ray cannot be seen, so neither can its jobs. {causes}")
        accounts.fetch_from_the_heads()
        try:
            found = [job for job in accounts.all_jobs() if options.user in (None, job.owner)]
        except GcsError as error:
            raise ConnectionError(f"Ray does not list its jobs ({error}).") from None
        if options.id:
            return _show(accounts, found, options)
        ended = [job for job in found if not job.is_current]
        current = sorted((job for job in found if job.is_current), key=lambda job: job.size)
        listed = list(map(accounts.masked, [*current[::-1], *ended[::-1][: options.ended]]))
    print_result(options.json, {"jobs": listed}, job_table(listed) if listed else "No jobs.")
    if (more := len(ended) - options.ended) > 0 and not options.json:
        complain(f"{more} more have ended. --ended shows them.")
    return Exit.OK


def _show(accounts: Accounts, found: Sequence[RayJob], options: Namespace) -> int:
    by_id = {job.id: job for job in found}
    if not (job := by_id.get(options.id)):
        raise Refused(
            f"There is no job {options.id}.{did_you_mean(options.id, list(by_id)[-500:])}"
        )
    job, log = accounts.masked(job), accounts.log(job)
    ending = f"It ended at {clock(job.ended_at)}. {job.message}" if job.ended_at else ""
    text = "\n\n".join(filter(None, (job_table([job]), ending.strip(), log.rstrip())))
    print_result(options.json, {"job": job, "log": log}, text)
    return Exit.OK


def job_table(listed: Sequence[RayJob]) -> str:
    rows = [("JOB", "KIND", "OWNER", "AGE", "STATE", "HOLDS", "WAITS FOR", "COMMAND")]
    for job in listed:
        age, command = duration(time.time() - job.started_at), " ".join(job.command.split())
        amounts = _amounts(job.holds), _amounts(job.waits_for)
        rows.append(
            (job.id, job.kind, job.owner or "-", age, job.state, *amounts, command[:_COMMAND_WIDTH])
        )
    return table(rows)


def _amounts(resources: Mapping[str, float]) -> str:
    return ", ".join(f"{amount:g} {name}" for name, amount in sorted(resources.items()))
