import os
import shlex
import subprocess
from pathlib import Path
from typing import Any

from ansible.plugins.loader import action_loader

DOCUMENTATION = """
module: runtime_unpack
short_description: Unpack a runtime on a host that lacks it, and check that its Python runs
description: The archive is piped into tar, so the host needs no room for a copy.
options:
  src: {required: true, description: Its archive on the controller.}
  relayed: {description: "A folder on the host that may hold the archive, as runtime.tar.gz."}
  versions: {required: true, description: "The folder of all versions, from the home folder."}
  version: {required: true, description: The name of the one to use.}
"""

Shell = action_loader.get("rayherd_shell", class_only=True)


class ActionModule(Shell):  # type: ignore[misc, valid-type]
    documentation = DOCUMENTATION
    function = "try_runtime"

    def act(self) -> Any:
        has = self.execute("report_runtime", self.args)
        if has.get("failed") or self._task.check_mode:
            return has | {"changed": "unpacked" not in has["findings"]}
        if "unpacked" not in has["findings"] and (cause := self._unpack(has["findings"])):
            return {"failed": True, "msg": f"the runtime could not be unpacked: {cause}"}
        result = self.execute(self.function, self.args)
        return result | {"changed": "unpacked" not in has["findings"]}

    def _unpack(self, findings: dict[str, str]) -> str:
        """Not through `exec_command`, which would hold the whole file in memory for each host."""
        args, archive = self.args, Path(self.args["src"])
        script = Path(self._find_needle("files", "unpack.sh")).read_text("utf-8-sig")
        remote = shlex.join(["bash", "-c", script, "bash", args["versions"], args["version"]])
        if "relayed" in findings:
            archive, remote = Path(os.devnull), f"{remote} <{shlex.quote(findings['relayed'])}"
        elif not archive.is_file():
            return f"{archive} is missing. Run `rayherd build`"
        host = self._connection.get_option("host") if self._connection.transport == "ssh" else ""
        with archive.open("rb") as source:
            done = subprocess.run(
                [*self.ssh_command(), host, remote], stdin=source, capture_output=True
            )
        lines = done.stderr.decode(errors="replace").splitlines()
        return next(iter(lines), f"exit code {done.returncode}") if done.returncode else ""
