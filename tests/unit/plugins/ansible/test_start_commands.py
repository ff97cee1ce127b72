"""Where flags are added to `ray start`. No host is needed."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayherd.api import start_commands

add = start_commands.add_to_ray_start
TEXT = st.lists(
    st.sampled_from(["ray start --head ", "'", '"', "\\", ";", "\n", "#", " ", "$(", "x"])
).map("".join)


@pytest.mark.parametrize(
    "command",
    [
        "ray start@ --head",
        "echo hi && sudo -E env A='b c' /opt/bin/ray start@ --head",
        '"$HOME/bin/ray" start@ \\\n  --head',
        "python -m ray.scripts.scripts start@ --head",
        "echo 'ray start --head'; ray start@ --head # ray start --head",
        """bash -lc 'echo "ray start x"; ray start@ --head'""",
        "cat >f <<'END'\nray start --head\nEND\nray start@ --head",
        "xray start --head; ray restart --head; ray starts",
    ],
)
def test_flags_go_after_each_ray_start_that_is_run(command):
    assert add(command.replace("@", ""), "F") == command.replace("@", " F")


@given(TEXT)
def test_quoted_text_is_never_changed(text):
    command = f"logger {shlex.quote(text)}; ray start --head"

    assert add(command, "F") == command.removesuffix(" --head") + " F --head"
