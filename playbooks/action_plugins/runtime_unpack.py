import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from ansible.plugins.loader import action_loader

DOCUMENTATION = """
module: runtime_unpack
short_description: Unpack a runtime on a host that lacks it, and check that its Python runs
description: The archive is piped into tar, so the host needs no room for a copy.
options:
  src: {required: true, description: Its archive on the controller.}
  base: {description: "The version on the host, by its path, that has what the archive lacks."}
  kilobytes: {type: int, default: 0, description: The room that it needs.}
  is_in_use: {type: bool, default: true, description: It is the Python that the node runs.}
  relayed: {description: "A folder on the host that may hold the archive, as runtime.tar.gz."}
  versions: {required: true, description: "The folder of all versions, from the home folder."}
  version: {required: true, description: The name of the one to use.}
"""

Shell = action_loader.get("rayherd_shell", class_only=True)
import host_scripts  # type: ignore[import-not-found]  # noqa: E402 - Shell has put lib/ on the path


class ActionModule(Shell):  # type: ignore[misc, valid-type]
    documentation = DOCUMENTATION
    function = "try_runtime"

    def act(self) -> Any:
        has = self.execute("report_runtime", self.args)
        if has.get("failed") or self._task.check_mode:
            return has | {"changed": "unpacked" not in has["findings"]}
        if "unpacked" not in has["findings"] and (cause := self._unpack(has["findings"])):
            return {"failed": True, "msg": f"the runtime could not be unpacked: {cause}"}
        result = self.execute(self.function, self.args) if self.args["is_in_use"] else has
        return result | {"changed": "unpacked" not in has["findings"]}

    def _unpack(self, findings: dict[str, str]) -> str:
        """Not through `exec_command`, which would hold the whole file in memory for each host."""
        archive, relayed = Path(self.args["src"]), findings.get("relayed")
        if not (relayed or archive.is_file()):
            return f"{archive} is missing. Run `rayherd build`"
        variables = self.node | self.args | {"archive": relayed}
        script = host_scripts.script("unpack_runtime", variables).encode(errors="surrogateescape")
        host = self._connection.get_option("host") if self._connection.transport == "ssh" else ""
        command = [*self.ssh_command(), host, f"cd && {host_scripts.with_input(script)}"]
        with tempfile.TemporaryFile() as errors:
            ssh = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=errors
            )
            assert ssh.stdin
            # The host stops reading if it fails, or if another has unpacked into the same home.
            with contextlib.suppress(BrokenPipeError), ssh.stdin:
                ssh.stdin.write(script)
                if not relayed:
                    with archive.open("rb") as source:
                        shutil.copyfileobj(source, ssh.stdin)
            if not ssh.wait():
                return ""
            errors.seek(0)
            return (
                errors.read(300).decode(errors="replace").strip().partition("\n")[0]
                or "it was cut off"
            )
