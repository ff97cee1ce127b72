"""The operator's Ansible settings, and hosts in Ansible's terms."""

from __future__ import annotations

import configparser
import io
import os
import re
import shlex
import site
import sys
from collections.abc import Mapping
from dataclasses import replace
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from rayherd.files.reading import BadFile, read_text
from rayherd.files.writing import file_name
from rayherd.model.machines import Host
from rayherd.ssh.client import Ssh

#: Under -v or --diff, `up` prints what jobs append to `Job.log_path(VERBOSE_LOG)`.
VERBOSE_LOG = "(ansible)"

_PROGRAM_FOLDERS = (str(Path(sys.executable).parent), str(Path(site.getuserbase(), "bin")))
# As Ansible's own commands, but it looks for garbage less often: starting up makes hardly any.
_START_TOOL = "import gc; gc.set_threshold(50_000); from ansible.cli.{} import main; main()"
# Ansible takes a typed password from a program, which keeps it off the disk.
_PRINT_PASSWORD = "#!/bin/sh\nexec printenv RAYHERD_SECRET_{}_PASSWORD\n"
_PATH_SETTING = re.compile(
    r"(?!(enable_plugins|run_vars_plugins|collections_scan_sys_path|async_dir|control_path)$)"
    r"(.*_(paths?|plugins|file|dir|cfg)|library|module_utils|inventory|home|directory)"
)


class AnsibleConfig:
    """The ansible.cfg that Ansible would use if it were run in the cluster file's folder."""

    def __init__(self, folder: Path, passwords: Mapping[str, str] | None = None) -> None:
        """`passwords` are those of `RunOptions`, which Ansible is then given."""
        self._passwords = {kind.upper(): text for kind, text in (passwords or {}).items()}
        named = Path(os.environ.get("ANSIBLE_CONFIG", os.devnull)).expanduser()
        candidates = [named, named / "ansible.cfg"]
        # Like Ansible, trust no file in a folder that anyone may write to.
        if not folder.stat().st_mode & 0o002:
            candidates.append(folder / "ansible.cfg")
        candidates += [Path.home() / ".ansible.cfg", Path("/etc/ansible/ansible.cfg")]
        self.path = next((path.absolute() for path in candidates if path.is_file()), None)
        self._parser = configparser.ConfigParser(inline_comment_prefixes=";", interpolation=None)
        if self.path:
            try:
                self._parser.read_string(read_text(self.path))
            except (BadFile, configparser.Error) as error:
                raise BadFile(f"{self.path}: {error}") from error
            self._anchor_paths(self.path.parent)

    def get(self, section: str, option: str, variable: str) -> str:
        """A setting, from the environment variable or else from the file."""
        value = os.environ.get(variable) or self._parser.get(section, option, fallback="")
        quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        return value[1:-1] if quoted else value

    def environment(self, directory: Path) -> dict[str, str]:
        """Variables for an Ansible command, with its settings written under `directory`."""
        # Ansible's default of 1 ms burns a core while it waits, and only a file can change it.
        self._parser.read_dict({"defaults": {"internal_poll_interval": "0.02"}})
        text = io.StringIO()
        self._parser.write(text)
        (directory / "ansible.cfg").write_text(text.getvalue())
        passwords = {}
        for kind, password in self._passwords.items():
            program = directory / f"{kind.lower()}-password"
            program.write_text(_PRINT_PASSWORD.format(kind))
            program.chmod(0o700)
            passwords[f"ANSIBLE_{kind}_PASSWORD_FILE"] = str(program)
            passwords[f"RAYHERD_SECRET_{kind}_PASSWORD"] = password
        return {
            **os.environ,
            **passwords,
            # To answer ssh's password prompt, Ansible runs the program `ansible`.
            "PATH": os.pathsep.join([os.environ.get("PATH", os.defpath), *_PROGRAM_FOLDERS]),
            "ANSIBLE_CONFIG": str(directory / "ansible.cfg"),
            # Nobody would see a prompt.
            "ANSIBLE_ASK_PASS": "0",
            "ANSIBLE_ASK_VAULT_PASS": "0",
            "ANSIBLE_BECOME_ASK_PASS": "0",
            "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "1",
            "ANSIBLE_INVENTORY_UNPARSED_FAILED": "1",
            "ANSIBLE_LOCAL_TEMP": str(directory / "tmp"),
            "ANSIBLE_NOCOLOR": "1",
            "ANSIBLE_NOCOWS": "1",
            # cron sets no locale, and Ansible refuses to run without a UTF-8 one.
            "LC_ALL": "C.UTF-8",
        }

    @staticmethod
    def command(tool: str) -> list[str]:
        """Our own copy of a tool such as "playbook" or "inventory", whatever PATH holds."""
        return [sys.executable, "-P", "-Wignore", "-c", _START_TOOL.format(tool)]

    def _anchor_paths(self, folder: Path) -> None:
        """Keep relative paths meaning the same once the settings are written elsewhere."""
        for section in self._parser.sections():
            for option, value in self._parser.items(section):
                # A fact cache is a folder or a server's address.
                is_folder = option == "fact_caching_connection" and ":" not in value
                if value and (is_folder or _PATH_SETTING.fullmatch(option)):
                    separator = "," if option == "inventory" else os.pathsep
                    parts = (part.strip() for part in value.split(separator))
                    anchored = (p if p[:1] in "~${'\"" else str(folder / p) for p in parts)
                    self._parser.set(section, option, separator.join(anchored))


def literal(value: Any) -> Any:
    """`value` for a JSON inventory, marked so that Ansible never evaluates its text as Jinja."""
    if isinstance(value, str):
        return {"__ansible_unsafe": value} if "{" in value or "#jinja2" in value else value
    if isinstance(value, dict):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [literal(item) for item in value]
    return value


def inventory_name(name: str) -> str:
    """The host's name, unless Ansible would read a port, a range or a template in it."""
    try:
        return name if ":" in name and ip_address(name) else file_name(name)
    except ValueError:
        return file_name(name)


def login_vars(host: Host) -> dict[str, Any]:
    """The inventory variables that say where to log in, and as whom."""
    variables = {
        "ansible_connection": "local" if host.local else "",
        "ansible_host": host.address,
        "ansible_user": host.user,
        "ansible_port": host.port,
        "ansible_ssh_private_key_file": host.key_file,
    }
    return {name: literal(value) for name, value in variables.items() if value}


def connection_vars(host: Host, ssh: Ssh) -> dict[str, Any]:
    """The inventory variables with which Ansible reaches the host just as `ssh` does."""
    if host.local:
        return {"ansible_connection": "local"}
    # The key is among the arguments, where its name is quoted as ssh wants it.
    ours = {"ansible_connection": "ssh", "ansible_ssh_args": literal(shlex.join(ssh.options(host)))}
    return login_vars(replace(host, key_file="")) | ours
