"""`logs`."""

from __future__ import annotations

import contextlib
import re
from argparse import ArgumentParser, Namespace
from dataclasses import dataclass, field

from rayherd.api import did_you_mean
from rayherd.cli.options import cluster_command, target_of
from rayherd.config.loader import BadInput, parse
from rayherd.console.output import print_result, table
from rayherd.operations import apps
from rayherd.operations.exits import Exit, Refused
from rayherd.state.evidence import evidence_of
from rayherd.state.paths import StatePaths

_KIND = re.compile(r"\.(stop|rollout|ray-died|ray-stopped)$")
_TASK = re.compile(r"=== (.*) \((\d+\.?\d*) s\)")
_COMMAND = re.compile(r"=== (\w+ command \d+): exit code (\d+) after (\d+\.?\d*) s")


@dataclass
class _Command:
    name: str
    exit_code: int
    seconds: float


@dataclass
class _Task:
    name: str
    seconds: float
    commands: list[_Command] = field(default_factory=list)


def configure_logs(parser: ArgumentParser) -> None:
    cluster_command(parser, logs)
    parser.add_argument("host", help="a host's or an application's name, as `status` shows it")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--stop", action="store_true", help="its last stop, not its last install")
    which.add_argument(
        "--ray", action="store_true", help="Ray's own logs from when it last died or was stopped"
    )
    parser.add_argument("--timings", action="store_true", help="show where the time went")


def logs(options: Namespace) -> int:
    paths = target_of(options).paths
    if options.ray:
        return _show_ray_logs(paths, options)
    path = paths.log(options.host + ".stop" * options.stop)
    if not path.is_file() and _is_an_application(options):
        with target_of(options).open_to_look(falls_back=True) as cluster:
            text = apps.logs(cluster, options.host)
        print_result(options.json, {"app": options.host, "log": text}, text)
        return Exit.OK
    if not path.is_file():
        raise Refused(_why_missing(paths, options))
    text = path.read_text(encoding="utf-8", errors="replace")
    tasks = _tasks(text)
    report = {"host": options.host, "path": path, "tasks": tasks}
    report |= {} if options.timings else {"log": text}
    print_result(options.json, report, _timings(tasks) if options.timings else text.rstrip("\n"))
    return Exit.OK


def _is_an_application(options: Namespace) -> bool:
    with contextlib.suppress(BadInput, TypeError):
        return options.host in parse(options.file).config.get("apps", ())
    return False


def _show_ray_logs(paths: StatePaths, options: Namespace) -> int:
    if not (evidence := evidence_of(paths, options.host)):
        raise Refused(_why_missing(paths, options))
    texts = [each.path.read_text(encoding="utf-8", errors="replace") for each in evidence]
    fields = {"host": options.host, "evidence": evidence, "log": "".join(texts)}
    print_result(options.json, fields, "\n".join(texts).rstrip("\n"))
    return Exit.OK


def _why_missing(paths: StatePaths, options: Namespace) -> str:
    subject = "a Ray that has ended" if options.ray else "a stop" if options.stop else "an install"
    message = f"There is no log of {subject} on {options.host}."
    names = {_KIND.sub("", path.stem) for path in paths.logs.glob("*.log")}
    others = sorted(names - {options.host})
    listed = f" Hosts with logs: {', '.join(others[:20])}." if others else ""
    return message + (did_you_mean(options.host, others) or listed)


def _tasks(log: str) -> list[_Task]:
    """What a host printed is indented, so it cannot pass for a heading."""
    tasks: list[_Task] = []
    for line in log.split("\n"):
        if task := _TASK.fullmatch(line):
            tasks.append(_Task(task[1], float(task[2])))
        elif tasks and (command := _COMMAND.fullmatch(line)):
            tasks[-1].commands.append(_Command(command[1], int(command[2]), float(command[3])))
    return tasks


def _timings(tasks: list[_Task]) -> str:
    total = sum(task.seconds for task in tasks)
    rows = []
    for task in tasks:
        rows.append((f"{task.seconds:7.1f} s", f"{task.seconds / (total or 1):4.0%}", task.name))
        for command in task.commands:
            failure = f", exit code {command.exit_code}" if command.exit_code else ""
            rows.append((f"{command.seconds:5.0f}   s", "", f"  {command.name}{failure}"))
    return table([*rows, (f"{total:7.1f} s", "", "in all")])
