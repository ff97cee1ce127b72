from __future__ import annotations

import fcntl
import hashlib
import os
import posixpath
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.plugins.loader import action_loader

DOCUMENTATION = """
module: rayherd_sync
short_description: Copy files between the controller and a host with rsync
description: A relative path on the host starts at its home folder. `become` needs `sudo -n`.
options:
  push:
    type: list
    default: []
    description:
      - What to copy to the host. Each entry has `src` and `dest`, and may have `options` for rsync.
      - A `src` that ends in / stands for a folder's contents. Without `src`, what `pull` has
        fetched for that path is copied. With `private`, the folder is closed to other users first.
  manifest:
    description:
      - A file that rayherd has written, which lists all that is pushed.
      - Files that the last one listed, and this one does not, are removed unless they were edited.
  pull: {type: list, default: [], description: "Paths to fetch, once however many hosts ask."}
  options: {type: list, default: [], description: Options of rsync for all of them.}
  relayed: {type: dict, default: {}, description: "By `src`, where the host may have it already."}
  in_container_of: {type: dict, description: "A `rayherd_node`, whose container has the paths."}
  invalidates: {description: The phase that has to run again once this task has begun.}
"""

# Nanoseconds count, or an edit within the second of the last copy would be missed.
RSYNC = ("rsync", "-rlt", "--omit-dir-times", "--modify-window=-1", "--protect-args")
# The host's rsync works from within its folder, $0, so that no shell or glob sees the path.
ENTER_TO_WRITE = 'cd && { [ -d "$0" ] || mkdir -p -- "$0"; } && cd -- "$0" && exec rsync "$@"'
# A folder of someone else's, such as /tmp, is left as it is.
ENTER_PRIVATELY = ENTER_TO_WRITE.replace("exec", "{ [ ! -O . ] || chmod go= .; } && exec")
# In place of a missing folder, this enters one in which the files are missing too.
ENTER_TO_READ = 'cd && { cd -- "$0" 2>/dev/null || cd /proc/self/task; } && exec rsync "$@"'
REMOVE_STAMP = '[ ! -e ~/"$0" ] || rm -f ~/"$0"; exec "$@"'
Shell = action_loader.get("rayherd_shell", class_only=True)


class CopyFailed(Exception):
    def __init__(self, result: dict[str, Any]) -> None:
        self.result = result


class ActionModule(Shell):  # type: ignore[misc, valid-type]
    documentation = DOCUMENTATION

    def act(self) -> dict[str, Any]:
        is_remote = self._connection.transport == "ssh"
        address = self._connection.get_option("host") if is_remote else "localhost"
        self._host = f"[{address}]" if ":" in address else address
        removal = self._follow_manifest()
        if removal.get("failed"):
            return removal
        try:
            for path in self.args["pull"]:
                self._pull(path)
            changes = "".join(self._push(entry) for entry in self.args["push"])
        except CopyFailed as failure:
            return failure.result
        result: dict[str, Any] = {"changed": bool(changes or removal.get("changed"))}
        return result | {"diff": {"prepared": changes}} if self._task.diff else result

    def _follow_manifest(self) -> dict[str, Any]:
        if not self.args["manifest"]:
            return {}
        manifest, _, assumed = Path(self.args["manifest"]).read_text().partition(",")
        return dict(self.execute("follow_manifest", {"manifest": manifest, "assumed": assumed}))

    def _pull(self, path: str) -> None:
        folder, name = posixpath.split(path)
        stage = staged(path).parent
        stage.mkdir(parents=True, exist_ok=True)
        with stage.with_suffix(".lock").open("a+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not os.fstat(lock.fileno()).st_size:
                options = ["--perms", "--ignore-missing-args"]
                self._rsync(
                    ENTER_TO_READ, folder, [*options, f"{self._host}:./{name}", f"{stage}/"]
                )
                lock.write("fetched")

    def _push(self, entry: Mapping[str, Any]) -> str:
        options = [*entry.get("options", ()), *(["--dry-run"] if self._task.check_mode else [])]
        enter = ENTER_PRIVATELY if entry.get("private") else ENTER_TO_WRITE
        enter = ENTER_TO_READ if self._task.check_mode else enter
        folder, name = posixpath.split(entry["dest"])
        if "src" not in entry:
            source = staged(entry["dest"])
            arguments = [*options, "--perms", str(source), f"{self._host}:./"]
            return self._rsync(enter, folder, arguments) if os.path.lexists(source) else ""
        if relayed := self.args["relayed"].get(entry["src"]):
            options.append(f"--link-dest={relayed}")
        if entry["src"].endswith("/"):
            # Not --perms: the target may be the home folder, whose mode sshd is strict about.
            arguments = [*options, "--executability", entry["src"], f"{self._host}:./"]
            return self._rsync(enter, entry["dest"], arguments)
        return self._rsync(
            enter, folder, [*options, "--perms", entry["src"], f"{self._host}:./{name}"]
        )

    def _rsync(self, enter: str, folder: str, arguments: list[str]) -> str:
        """Run one copy, and return the list of what it changed."""
        remote = ["sh", "-c", enter, folder or "."]
        if (node := self.args["in_container_of"]) and node["engine"]:
            remote = [node["engine"], "exec", "-i", node["container"], *remote]
        if self.becomes:
            # Ansible's own wrapper would print into rsync's stream.
            user = self._connection.become.get_option("become_user")
            remote = ["sudo", "-nH", "-u", user, *remote]
        if self.args["invalidates"] and not self._task.check_mode:
            stamp = f"{self.node['folder']}/stamp.{self.args['invalidates']}"
            remote = ["sh", "-c", REMOVE_STAMP, stamp, *remote]
        # rsync splits this itself. It knows no backslash, and reads a doubled quote as a quote.
        shell = " ".join("'{}'".format(word.replace("'", "''")) for word in self.ssh_command())
        command = [*RSYNC, *self.args["options"], "--out-format=%i %n", f"--rsh={shell}"]
        command += [f"--rsync-path={shlex.join(remote)}", *arguments]
        try:
            done = subprocess.run(
                command,
                env={
                    **os.environ,
                    **{name: str(value) for name, value in self.environment.items()},
                },
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=self.node["command_timeout"],
            )
        except subprocess.TimeoutExpired as error:
            cause = f"the copy timed out after {error.timeout:g} s"
            raise CopyFailed({"failed": True, "msg": cause}) from None
        if done.returncode:
            raise CopyFailed(explain(done))
        return "".join(line for line in done.stdout.splitlines(True) if not line.startswith("."))


def staged(path: str) -> Path:
    """Where the controller keeps a fetched path, until the run ends."""
    key = hashlib.sha256(os.fsencode(path)).hexdigest()
    return Path(constants.DEFAULT_LOCAL_TMP, "pulled", key, posixpath.basename(path))


def explain(done: subprocess.CompletedProcess[str]) -> dict[str, Any]:
    result = {"failed": True, "stderr": done.stderr}
    if "is your shell clean" in done.stderr:
        cause = "the login prints text, which breaks rsync. Silence ~/.bashrc for such logins"
        return result | {"msg": cause}
    return result | {"rc": done.returncode, "msg": f"rsync exited with {done.returncode}"}
