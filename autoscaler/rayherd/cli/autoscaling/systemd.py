"""`systemd`."""

from __future__ import annotations

import os
import re
from argparse import ArgumentParser, Namespace

from rayherd.api import file_name
from rayherd.cli.autoscaling.service import add_env_file, service
from rayherd.cli.options import cluster_command
from rayherd.operations.exits import Exit


def configure_systemd(parser: ArgumentParser) -> None:
    cluster_command(parser, systemd, reports=False)
    parser.add_argument(
        "--system", action="store_true", help="a system unit that runs as you, not a user unit"
    )
    add_env_file(parser)


def systemd(options: Namespace) -> int:
    job = service(options, "run")
    unit = f"rayherd-{file_name(job.cluster)}.service"
    folder = "/etc/systemd/system" if options.system else "~/.config/systemd/user"
    enable = f"systemctl {'' if options.system else '--user '}enable --now {unit}"
    program, *arguments = map(_quoted, [*job.loader, *job.command])
    lines = [
        f"# Save as {folder}/{unit}, then: {enable}",
        *([] if options.system else ["# So that it outlives your login: loginctl enable-linger"]),
        "[Unit]",
        f"Description=rayherd autoscaler for {file_name(job.cluster)}",
        *(["Wants=network-online.target", "After=network-online.target"] if options.system else []),
        "",
        "[Service]",
        *([f"User={os.getuid()}"] if options.system else []),
        *(f"Environment={_quoted(f'{name}={value}')}" for name, value in job.variables.items()),
        f"ExecStart={program} {' '.join(arguments).replace('$', '$$')}",
        "Restart=always",
        "RestartSec=10",
        "# Installs and stops are detached jobs, which outlive a restart of this unit.",
        "KillMode=process",
        "",
        "[Install]",
        f"WantedBy={'multi-user' if options.system else 'default'}.target",
    ]
    print("\n".join(lines))
    return Exit.OK


def _quoted(word: str) -> str:
    if re.fullmatch(r"[\w/.:=+-]+", word):
        return word
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
