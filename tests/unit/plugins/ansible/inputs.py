"""A cluster file with some keys, and what the installer makes of it."""

import textwrap
from dataclasses import replace
from pathlib import Path

from rayherd.api import Context
from tests.unit.config.inputs import LOCAL, loaded, refusal

RUNTIME = 'runtime:\n  python: "3.12"\n  ray: 2.61.0\n'


def installer(text, **changes):
    result = loaded(LOCAL + textwrap.dedent(text))
    return result.installer_class(
        Context(replace(result.spec, **changes), Path("state").absolute(), starting=True)
    )


def stamp(text, **changes):
    """What a worker should have. If it changes, the worker is restarted."""
    made = installer(text, **changes)
    return made.fingerprints(made.spec.worker_types[0].name)


def problem(text):
    """The one error, without the file's name. The keys begin on line 2."""
    [line] = refusal(LOCAL + textwrap.dedent(text))
    return line.removeprefix("cluster.yaml:")
