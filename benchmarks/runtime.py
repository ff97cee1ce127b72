"""Building a runtime beside uv, and what an edit of one package sends to a host."""

import argparse
import contextlib
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import yaml
from uv import find_uv_bin

from benchmarks.harness import in_turns, show, stock_lab, timed
from tests.rack.lab import RAYHERD
from tests.rack.rack import TOOLS, Rack

PACKAGES = ["numpy", "pandas", "scikit-learn"]
SMALL = "inflection"
_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=2);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"
)
_PACK = (
    "import sys; from pathlib import Path;"
    "from rayherd.plugins.ansible.features.runtime.archives import Tree;"
    "tree = Tree(Path(sys.argv[1])); tree.pack(tree.whole(), Path(sys.argv[2]))"
)


@contextlib.contextmanager
def controller():
    """A folder, and an environment in which every cache is empty."""
    with tempfile.TemporaryDirectory(dir=TOOLS) as name:
        own = {f"XDG_{kind}_HOME": f"{name}/{kind}" for kind in ("CACHE", "DATA", "STATE")}
        yield Path(name), os.environ | own


def runtime(packages):
    return {"python": "3.12", "ray": "2.61.0", "packages": packages}


def build(folder, environment, packages, before=()):
    config = {"provider": {"type": "local", "head_ip": "head"}, "runtime": runtime(packages)}
    (folder / "cluster.yaml").write_text(yaml.safe_dump(config))
    command = [*before, RAYHERD, "build", folder / "cluster.yaml"]
    return subprocess.run(command, env=environment, check=True, capture_output=True, text=True)


def with_uv(folder, environment, packages):
    """It is given a Python, which rayherd has to fetch."""
    uv, venv = find_uv_bin(), folder / "venv"
    environment = environment | {"UV_SYSTEM_CERTS": "1"}
    if not venv.exists():
        subprocess.run([uv, "venv", "-q", "-p", sys.executable, venv], env=environment, check=True)
    install = [uv, "pip", "install", "-q", "-p", venv, "ray[default]==2.61.0", *packages]
    subprocess.run(install, env=environment, check=True)


def large_wheel(folder, megabytes):
    """Half of each file can be compressed, as with compiled libraries."""
    path, info = folder / "large-1-py3-none-any.whl", "large-1.dist-info"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel:
        for number in range(megabytes // 100):
            wheel.writestr(f"large/{number}.bin", os.urandom(50_000_000) + bytes(50_000_000))
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: large\nVersion: 1\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    return str(path)


def builds(rounds, extra_mb):
    edits, peaks = {"rayherd": [], "uv": []}, {}

    def run(way):
        install = build if way == "rayherd" else with_uv
        with controller() as (folder, environment):
            first = timed(lambda: install(folder, environment, packages))
            edits[way].append(round(timed(lambda: install(folder, environment, edited)), 2))
            if way == "rayherd" and not peaks:
                peaks.update(memory(folder, environment, edited))
            return first

    with controller() as (wheels, _):
        packages = [*PACKAGES, *([large_wheel(wheels, extra_mb)] if extra_mb else [])]
        edited = [*packages, SMALL]
        row = in_turns(("rayherd", "uv"), rounds, run)
    show({"case": "first build", "extra_mb": extra_mb, **row, "edits": edits, **peaks})


def memory(folder, environment, packages):
    """Of the largest process, in a build from the lock and in packing the whole runtime."""
    peak = [sys.executable, "-c", _PEAK]
    shutil.rmtree(folder / "CACHE")
    done = build(folder, environment, packages, peak)
    built = Path(done.stderr.split(", in ")[-1].splitlines()[0])
    began = time.time()
    packing = subprocess.check_output([*peak, sys.executable, "-c", _PACK, built, folder / "all"])
    return {
        "pack_s": round(time.time() - began, 1),
        "build_peak_mb": int(done.stdout),
        "pack_peak_mb": int(packing),
        "unpacked_mb": int(subprocess.check_output(["du", "-sB1000000", built]).split()[0]),
        "archive_mb": round((folder / "all").stat().st_size / 1e6),
    }


def sent():
    """All that the controller sends to a lone head, with logins and scripts."""
    with Rack(1) as rack:
        lab, row = stock_lab(rack), {"case": "runtime sent"}
        folders = {"XDG_CACHE_HOME": ".cache", "XDG_DATA_HOME": ".local/share"}
        environment = os.environ | {name: str(rack.home / path) for name, path in folders.items()}
        for name, packages in {"first": PACKAGES, "edit": [*PACKAGES, SMALL]}.items():
            lab.edit(runtime=runtime(packages))
            subprocess.run([RAYHERD, "build", lab.file], env=environment, capture_output=True)
            before = rack.sent_by_controller()
            with contextlib.redirect_stdout(io.StringIO()):
                row[f"{name}_up_s"] = round(timed(lab.up), 1)
            row[f"{name}_mb"] = round((rack.sent_by_controller() - before) / 1e6, 2)
            used = rack.sh(0, "du -sB1000000 .rayherd/lab/runtimes").split()[0]
            row[f"{name}_host_mb"] = int(used)
        show(row)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--extra-mb", type=int, nargs="*", default=(0, 1500))
    arguments = parser.parse_args()
    for extra_mb in arguments.extra_mb:
        builds(arguments.rounds, extra_mb)
    sent()
