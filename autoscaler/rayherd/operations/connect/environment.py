"""What a command needs to use the cluster through the tunnel."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

from rayherd.api import write_private
from rayherd.console.output import complain
from rayherd.operations.connect.logins import Access
from rayherd.operations.exits import Refused

_VARIABLES = {
    "token": "RAY_AUTH_TOKEN_PATH",
    "ca.crt": "RAY_TLS_CA_CERT",
    "node.crt": "RAY_TLS_SERVER_CERT",
    "node.key": "RAY_TLS_SERVER_KEY",
}
# A build such as 2.5.1+cu121 is on no index, and the client needs none.
_PIN = re.compile(r"(?m)^ *(\w[\w.-]*)==(\d[\w.!]*)", re.ASCII)


def variables(access: Access, ports: Mapping[str, int], folder: Path) -> dict[str, str]:
    """All of them. The credentials go into the private `folder`, and so into no process list."""
    result = {
        k: v for k, v in os.environ.items() if k not in ("RAY_AUTH_TOKEN", *_VARIABLES.values())
    }
    for name in _VARIABLES.keys() & access.files.keys():
        write_private(folder / name, access.files[name].decode())
        result[_VARIABLES[name]] = str(folder / name)
    owner = resources.files(__package__).joinpath("sitecustomize.py").read_text()
    write_private(folder / "python" / "sitecustomize.py", owner)
    dashboard = f"http://127.0.0.1:{ports['dashboard']}"
    return result | {
        "RAY_ADDRESS": f"ray://127.0.0.1:{ports['client']}",
        "RAY_API_SERVER_ADDRESS": dashboard,
        "RAY_DASHBOARD_ADDRESS": dashboard,
        "RAY_AUTH_MODE": "token" if "token" in access.files else "disabled",
        "RAY_USE_TLS": "1" if "ca.crt" in access.files else "0",
        "RAYHERD_USER": access.user,
        "PYTHONPATH": _first(folder / "python", "PYTHONPATH"),
    }


def build_venv(folder: Path, listing: str) -> dict[str, str]:
    """With the head's Python and packages. Returns the variables that activate it."""
    from uv import find_uv_bin

    pins = {name.lower(): version for name, version in reversed(_PIN.findall(listing))}
    if not {"python", "ray"} <= pins.keys():
        raise ConnectionError("The head does not say which Python and which Ray it has.")
    python, config = ".".join(pins.pop("python").split(".")[:2]), folder / "pyvenv.cfg"
    if config.exists() and not (folder / "lib" / f"python{python}").exists():
        raise Refused(
            f"{folder} has another Python than the cluster's {python}. Name a new folder."
        )
    if not config.exists() and folder.exists() and any(folder.iterdir()):
        raise Refused(f"{folder} is neither empty nor a virtual environment.")

    def uv(*arguments: str) -> bool:
        return not subprocess.run([find_uv_bin(), "-q", *arguments], stdout=2).returncode

    if not (config.exists() or uv("venv", "--no-project", f"--python={python}", str(folder))):
        raise OSError(f"No environment with Python {python} could be made.")
    install = ("pip", "install", f"--python={folder}/bin/python")
    if not uv(*install, "--no-deps", *(f"{name}=={version}" for name, version in pins.items())):
        complain(
            "warning: some of the cluster's packages are not for this machine, so it gets only Ray."
        )
        if not uv(*install, f"ray[default,client]=={pins['ray']}"):
            raise OSError(f"Ray {pins['ray']} could not be installed.")
    return {"VIRTUAL_ENV": str(folder), "PATH": _first(folder / "bin", "PATH")}


def _first(folder: Path, variable: str) -> str:
    return os.pathsep.join(filter(None, (str(folder), os.environ.get(variable))))
