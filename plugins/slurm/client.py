"""The one place that runs Slurm's commands, on the controller or on a login host."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from rayherd.api import (
    SSH_FAILED,
    ClusterSpec,
    Host,
    Misconfigured,
    NoCapacity,
    ProviderError,
    Ssh,
    Unavailable,
)

#: Under the home folder, which the compute nodes are expected to share.
LOG_FOLDER = ".rayherd/slurm"

_BEGIN = "rayherd:output"
# sbatch passes its environment on to the job, and SQUEUE_* or SCANCEL_* would change what the
# others do. So Slurm's commands get only what they need.
_PRELUDE = f"""
command -v squeue >/dev/null || . /etc/profile >/dev/null 2>&1
slurm() {{
  env -i HOME="$HOME" USER="$(id -un)" PATH="$PATH" ${{SLURM_CONF:+SLURM_CONF="$SLURM_CONF"}} \\
    ${{LD_LIBRARY_PATH:+LD_LIBRARY_PATH="$LD_LIBRARY_PATH"}} SLURM_TIME_FORMAT=%s "$@"
}}
echo; echo {_BEGIN}
"""
_NOT_FOUND = 127
_AT_A_LIMIT = re.compile(r"(?i)MaxSubmit|GrpSubmit|Required node not available")
#: Slurm says this of every limit. The line before it names one that is about a single job.
_A_POLICY, _OF_ONE_JOB = "job submit limit", re.compile(r"Max\w*Per(Job|Node|Limit)|QOSMin")
_REFUSED = re.compile(
    r"(?i)invalid|unrecognized option|not available|not permitted|access denied|exceeds|violates"
    r"|configuration source|can ?not be satisfied|permission denied|No partition specified"
)


class Client:
    def __init__(self, spec: ClusterSpec) -> None:
        self._ssh, self._timeout = Ssh(spec), spec.timeouts.plugin / 2
        self._host = Host("this machine", "localhost", local=True)
        if login := spec.provider.get("login_host"):
            user, _, address = login.rpartition("@")
            host = spec.auth.host(address, address)
            self._host = replace(host, user=user or host.user)

    def list_jobs(self, name: str, fields: Sequence[str]) -> tuple[float, list[list[str]]]:
        """Slurm's clock, and the fields of each job of this user and name, recent ones included."""
        layout = ",".join(f"{field}:|" for field in fields).removesuffix("|")
        arguments = [
            "--me",
            "--all",
            "--federation",
            "--noheader",
            "--states=all",
            f"--name={name}",
        ]
        now, *lines = self._run(
            "squeue", f"date +%s; slurm squeue {shlex.join([*arguments, f'--Format={layout}'])}"
        )
        return float(now), [line.split("|", len(fields) - 1) for line in lines if line]

    def address_of(self, node: str) -> str:
        arguments = ["--all", "--noheader", "--Node", f"--nodes={node}", "--format=%o"]
        return next(iter(self._run("sinfo", f"slurm sinfo {shlex.join(arguments)}")), node)

    def submit(self, options: Sequence[str], script: str, count: int) -> None:
        """Submit `count` like jobs, and stop at the first refusal."""
        # The script holds the token, so it goes from a builtin to standard input.
        sbatch = f"printf %s {shlex.quote(script)} | slurm sbatch {shlex.join(options)}"
        loop = f"for _ in {{1..{count}}}; do {sbatch} || exit; done"
        self._run("sbatch", f"(umask 077; mkdir -p {LOG_FOLDER}); {loop}", extra_s=count)

    def cancel(self, name: str, job_ids: Sequence[str]) -> None:
        # With the name, Slurm itself refuses to cancel another cluster's job.
        self._run("scancel", f"slurm scancel {shlex.join(['--quiet', f'--name={name}', *job_ids])}")

    def _run(self, tool: str, script: str, extra_s: float = 0) -> list[str]:
        done = self._ssh.run(self._host, _PRELUDE + script, self._timeout + extra_s)
        _, began, output = done.stdout.partition(f"\n{_BEGIN}\n")
        if done.returncode == 0 and began:
            return output.splitlines()
        output = "; ".join(done.stderr.strip().splitlines()[-3:])
        raise self._error(tool, done.returncode, output)

    def _error(self, tool: str, code: int, output: str) -> ProviderError:
        where = f"{tool} on {self._host.name}"
        if code == _NOT_FOUND:
            return Misconfigured(f"{where} was not found. Set login_host to a host that has Slurm.")
        if code != SSH_FAILED or output.startswith(tool):
            is_policy = _A_POLICY in output and not _OF_ONE_JOB.search(output)
            if is_policy or _AT_A_LIMIT.search(output):
                return NoCapacity(f"{where}: {output}")
            if _REFUSED.search(output):
                return Misconfigured(f"{where}: {output}")
        return Unavailable(f"{where}: {output or f'exit code {code}'}")
