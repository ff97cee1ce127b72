"""A runtime on a host with tcsh, aliases, a PYTHONPATH and no tzdata, through several edits."""

import re

import pytest

from tests.e2e.features.packages import cxx_source_archive, wheel
from tests.e2e.features.test_bare_hosts import IN_MEMORY, build
from tests.e2e.scenario import Scenario
from tests.rack.lab import eventually
from tests.rack.rack import TOOLS

VERSIONS = ".rayherd/lab/runtimes"
SITE = "lib/python3.12/site-packages"
TOOL = '#!python\n# coding: latin-1\n"""\xe9"""\nfrom __future__ import annotations\n'
BASHRC = """
alias python=/bin/false df='df -h' ray=/bin/false greet='echo hello'
python3() { false; }
tail() { echo 0; }
export PYTHONPATH=~/site
"""
CHECKS = """
import curses, os, subprocess, sys, sysconfig, zoneinfo
import fast, own, yaml
curses.setupterm("xterm")
home = os.environ["RAYHERD_RUNTIME"]
config = subprocess.getoutput("python3-config --cflags")
print(zoneinfo.ZoneInfo("Europe/Oslo"), fast.__doc__, own.VALUE, subprocess.getoutput("tool"))
print(all(home in text for text in (yaml.__file__, sysconfig.get_config_var("CFLAGS"), config)))
"""

scenario = Scenario()


def use(lab, *packages):
    lab.edit(runtime={"python": "3.12", "ray": "2.61.0", "packages": [*lab.always, *packages]})
    build(lab)


def tiny(lab, version, **files):
    own = {f"tiny/{name}.py": text for name, text in files.items()}
    return wheel(lab.folder, "tiny", {"tiny/__init__.py": "", **own}, version)


def python(lab, code):
    return lab.run("exec", f"python -c '{code}'").stdout.strip()


@pytest.fixture
def lab(make_lab):
    lab = make_lab(1)
    lab.rack.sh(0, f"{IN_MEMORY}; mount -t tmpfs tmpfs /usr/share/zoneinfo", root=True)
    passwd = lab.rack.host_etc(0) / "passwd"
    passwd.write_text(passwd.read_text().replace("/ops:/bin/bash", "/ops:/usr/bin/tcsh"))
    (lab.rack.host_home(0) / ".bashrc").write_text(BASHRC)
    lab.rack.sh(0, "mkdir site; echo 1/0 >site/yaml.py; echo VALUE=7 >site/own.py")
    (TOOLS / "runtime-cache").mkdir(exist_ok=True)
    (lab.rack.home / ".cache").symlink_to(TOOLS / "runtime-cache")
    script = (TOOL + "print(ord(__doc__))\n").encode("latin-1")
    tool = wheel(lab.folder, "tool", {"tool-1.0.data/scripts/tool": script})
    lab.always = [tool, cxx_source_archive(lab.folder)]
    lab.edit(setup_commands=["greet >greeting", "python3 -V"])
    return lab


@scenario.step
def a_host_without_room_is_told_so_and_gets_nothing(lab):
    use(lab, tiny(lab, "1.0", old="A = 1", kept="B = 1"))
    lab.rack.sh(0, "mount -o remount,size=100m ~ops/.rayherd", root=True)
    before = lab.rack.sent_by_controller()

    said = lab.up(expect=3).text

    lab.rack.sh(0, "mount -o remount,size=2g ~ops/.rayherd", root=True)
    assert re.search(r"needs \d{3} MB in ~/.rayherd/lab/runtimes, and 10\d MB are free", said)
    assert lab.rack.sent_by_controller() - before < 1e6


@scenario.step
def a_copy_that_is_cut_off_leaves_no_version_and_is_repeated(lab):
    lab.rack.cap_links(100)
    with lab.spawn("up", "-y") as up:
        listing = f"ls -d {VERSIONS}/.partial.*/bin 2>/dev/null; true"
        eventually(lambda: up.poll() or lab.rack.sh(0, listing), 120)
        lab.rack.sh(0, "pkill -KILL -f 'exec 7<&[0]|tar -xz[f]'; true", root=True)
        print(said := up.stdout.read())
    assert "could not be unpacked" in said
    lab.rack.cap_links(None)
    assert lab.rack.sh(0, f"ls {VERSIONS}") == ""

    lab.up()

    assert len(lab.rack.sh(0, f"ls -A {VERSIONS} | grep -vx .lock").split()) == 1


@scenario.step
def it_works_like_any_python_and_the_logins_own_things_still_do(lab):
    said = lab.run("submit", lab.write("checks.py", CHECKS)).stdout.split()

    assert said == ["Europe/Oslo", "42", "7", "233", "True"]
    assert lab.read(0, "greeting") == "hello\n"
    assert python(lab, "import tiny.old, tiny.kept, sys; print(sys.version_info[1])") == "12"
    assert lab.json("doctor")["findings"] == []


@scenario.step
def an_edit_sends_the_difference_and_shares_only_what_is_unchanged(lab):
    first = lab.rack.sh(0, f"ls {VERSIONS}")
    edits = "echo B = 9 >tiny/kept.py; touch -d 2001-01-01 tiny/kept.py stray.py; rm idna/core.py"
    lab.rack.sh(0, f"cd {VERSIONS}/*/{SITE}; {edits}")
    use(lab, tiny(lab, "2.0", new="A = 2", kept="B = 1") + "[fast]")
    before = lab.rack.sent_by_controller()

    lab.up()

    assert lab.rack.sent_by_controller() - before < 1e6
    code = (
        "import idna.core, inflection, tiny.new, tiny.kept, importlib.util as u;"
        'print(tiny.new.A, tiny.kept.B, u.find_spec("tiny.old"), u.find_spec("stray"))'
    )
    assert python(lab, code) == "2 1 None None"
    for name in ("bin/python3.12", f"{SITE}/ray/__pycache__/actor.cpython-312.pyc"):
        assert lab.rack.sh(0, f"stat -c %h {VERSIONS}/{first}/{name}") == "2"
    second = lab.rack.sh(0, f"ls {VERSIONS} | grep -v {first}")
    built = TOOLS / "runtime-cache/rayherd/runtimes" / second
    compare = f"diff -rq -x __pycache__ -x .manifest -x .compiled {built} ~ops/{VERSIONS}/{second}"
    assert lab.rack.sh(0, f"{compare} --no-dereference", root=True) == ""


@scenario.step
def a_runtime_that_was_deleted_by_hand_comes_back_with_a_repair(lab):
    lab.rack.sh(0, f"pkill -KILL -x gcs_server; pkill -KILL -x raylet; rm -r {VERSIONS}")

    eventually(lambda: lab.run("reconcile", "--wait", expect=None).returncode == 0, 200)

    assert python(lab, "import tiny.new; print(tiny.new.A)") == "2"


@pytest.mark.timeout(1200)
def test_a_runtime_on_an_unusual_host(lab, subtests):
    scenario.run(lab, subtests)
