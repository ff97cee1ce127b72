import re
from base64 import b64decode
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleActionFail
from ansible.plugins.loader import action_loader
from ansible.template import trust_as_template

DOCUMENTATION = """
module: rayherd_file
short_description: Write or remove small text files
description:
  - A relative path starts at the node's folder, ~/.rayherd/CLUSTER/NODE. Such a file is also
    written in the node's container. Each file is replaced in one step, and only if it differs.
options:
  dest: {description: The file to write.}
  template: {description: A template to render into it.}
  src: {description: Or a file on the controller to copy.}
  content: {description: Or its text.}
  mode: {default: "0600", description: Its permissions.}
  secret: {type: bool, default: false, description: Keep its text out of --diff.}
  files: {type: list, elements: dict, default: [], description: "Several, each with those keys."}
  absent: {type: list, elements: str, default: [], description: Files and folders to remove.}
  invalidates: {description: The phase that has to run again once this task has begun.}
"""

Shell = action_loader.get("rayherd_shell", class_only=True)


class ActionModule(Shell):  # type: ignore[misc, valid-type]
    documentation = DOCUMENTATION
    function = "put_files"

    def act(self) -> Any:
        entries = [self.args | own for own in self.args["files"]]
        entries += [self.args] if self.args["dest"] else []
        if unknown := {key for entry in entries for key in entry} - self.options.keys():
            raise AnsibleActionFail(f"`files` has unknown keys: {', '.join(sorted(unknown))}")
        wanted = {self._path(name): ("absent", "") for name in self.args["absent"]}
        wanted |= {self._path(e["dest"]): (str(e["mode"]), self._text(e)) for e in entries}
        words = [word for path, entry in wanted.items() for word in (path, *entry)]
        result = self.execute(self.function, {"files": words, "diff": self._task.diff})
        if self._task.diff:
            secret = {self._path(entry["dest"]) for entry in entries if entry["secret"]}
            lines = re.findall(r"(?m)^rayherd:before =(\S*) (.*)", result["stdout"])
            old = {path: b64decode(text).decode(errors="replace") for text, path in lines}
            result["diff"] = [
                {"before_header": p, "after_header": p, "before": old[p], "after": wanted[p][1]}
                for p in sorted(old.keys() - secret)
            ]
        return result | {"stdout": "", "findings": {}} if not result.get("failed") else result

    def _path(self, name: str) -> str:
        """From the home folder."""
        is_outside = name.startswith(("/", "~/"))
        return name.removeprefix("~/") if is_outside else f"{self.node['folder']}/{name}"

    def _text(self, entry: dict[str, Any]) -> str:
        if entry["template"]:
            text = Path(self._find_needle("templates", entry["template"])).read_text("utf-8-sig")
            text = self._templar.template(trust_as_template(text), escape_backslashes=False)
        elif entry["src"]:
            path = self._loader.get_real_file(self._find_needle("files", entry["src"]))
            text = Path(path).read_bytes().decode(errors="surrogateescape")
        else:
            text = entry["content"]
        if text is None or "\0" in str(text):
            raise AnsibleActionFail(
                f"{entry['dest']} needs a template, a src or a content, of text"
            )
        return str(text)
