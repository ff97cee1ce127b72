"""The quick start's file, with only its addresses changed, leaks nothing and loses nothing."""

import re
import shutil
from pathlib import Path

import pytest

from tests.e2e.cluster.driver import start_a_counter
from tests.e2e.cluster.test_defaults import recorded_traffic, tally, token
from tests.e2e.features.test_bare_hosts import build
from tests.rack.lab import eventually
from tests.rack.rack import TOOLS

PAGE = Path(__file__).parents[3] / "docs" / "quick-start.md"


@pytest.mark.timeout(900)
def test_the_token_is_unreadable_and_an_actor_outlives_a_head_reboot_and_an_edit(make_lab):
    lab = make_lab(2)
    [text] = re.findall(r"```yaml\n(.*?)```", PAGE.read_text(), re.S)
    lab.write("cluster.yaml", text := text.replace("192.0.2.", "10.77.0."))
    (lab.rack.home / ".ssh").mkdir(exist_ok=True)
    shutil.copy(lab.rack.key, lab.rack.home / ".ssh/id_ed25519")
    (TOOLS / "runtime-cache").mkdir(exist_ok=True)
    (lab.rack.home / ".cache").symlink_to(TOOLS / "runtime-cache")
    build(lab)
    lab.up()

    with recorded_traffic(lab) as traffic:
        start_a_counter(lab)
        lab.run("status", "--check")
    assert traffic.stat().st_size > 50_000 and token(lab).encode() not in traffic.read_bytes()

    lab.rack.cut_power(0)
    lab.rack.boot(0)
    eventually(lambda: lab.json("reconcile", "--wait", expect=None)["healthy"], 240, every=2)
    assert tally(lab) == 2

    lab.write("cluster.yaml", text + "worker_setup_commands: ['true']\n")
    eventually(
        lambda: "still runs actor Counter" in lab.run("reconcile", expect=None).text, every=1
    )
    assert tally(lab) == 3
