"""`apps:`, the jobs and Serve applications that the cluster is to run."""

from __future__ import annotations

import contextlib
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import yaml

from rayherd.api import BadFile, Draft, KeyPath, read_text, setting
from rayherd.config.health_checks import NAME_RULES
from rayherd.config.runtime_envs import LocalFiles
from rayherd.config.yaml_file import parse_part
from rayherd.model.apps import SERVE_SECTIONS, App, Restart, shared_options
from rayherd.model.events import Problem, Severity

_APP = {
    "job": setting("string", "A command to run as a Ray job.", empty=False),
    "serve": setting(
        ["string", "dict"],
        "Or a Serve config, its file, or one application with an `import_path`.",
        empty=False,
    ),
    "working_dir": setting(
        "string", "A folder on the controller, which is uploaded, or a URI.", empty=False
    ),
    "runtime_env": setting("dict", "Ray's runtime environment, such as `pip` and `env_vars`."),
    "restart": setting(
        "string", "When a job is run again. Default on_failure.", allowed=list(map(str, Restart))
    ),
}
RULES = setting(
    "dict",
    "Jobs and Serve applications that rayherd deploys and keeps running, by name.",
    keysrules=NAME_RULES,
    valuesrules={"type": "dict", "schema": _APP},
)


def read_apps(draft: Draft) -> dict[str, App]:
    apps: dict[str, App] = {}
    for name, entry in draft.config.get("apps", {}).items():
        key = ("apps", name)
        if ("job" in entry) == ("serve" in entry):
            if not draft.failed:
                draft.error(key, "needs either `job` or `serve`.")
            continue
        if "serve" in entry and "restart" in entry:
            draft.error((*key, "restart"), "is for jobs. Serve restarts its own replicas.")
        taken = {each: app.name for app in apps.values() for each in app.serve_names}
        apps[name] = _app(draft, name, entry)
        for twice in taken.keys() & apps[name].serve_names:
            draft.error(key, f"has the Serve application {twice}, and so has {taken[twice]}.")
    _check_shared_options(draft, apps.values())
    head_commands = " ".join(draft.config.get("head_start_ray_commands", ())).lower()
    if apps and "--include-dashboard=false" in head_commands.replace("dashboard ", "dashboard="):
        draft.error(("apps",), "need Ray's dashboard. Remove --include-dashboard=false.")
    return apps


def _app(draft: Draft, name: str, entry: Mapping[str, Any]) -> App:
    key = ("apps", name)
    serve = _serve_config(draft, name, entry["serve"]) if "serve" in entry else {}
    runtime_env, folder = dict(entry.get("runtime_env", {})), None
    if "://" in (text := entry.get("working_dir") or runtime_env.pop("working_dir", "")):
        runtime_env["working_dir"] = text
    elif text:
        folder = draft.local_path(str(text))
        if draft.check_files and draft.sets_up and not folder.is_dir():
            draft.error((*key, "working_dir"), f"{text} is not a folder.")
    as_given, local = _as_json(runtime_env), LocalFiles(draft)
    runtime_env = local.in_runtime_env(runtime_env, (*key, "runtime_env"), draft.local_path("."))
    file = entry.get("serve")
    beside = draft.local_path(file).parent if isinstance(file, str) else draft.local_path(".")
    serve = local.in_config(serve, (*key, "serve"), beside)
    serve, runtime_env = _map_variables(_as_json([serve, runtime_env]), _as_text)
    command, restart = entry.get("job", ""), Restart(entry.get("restart", Restart.ON_FAILURE))
    # A folder counts by its contents, which are read only when it is to be deployed.
    digest = _digest(command, serve, runtime_env, True if folder else text)
    former = (as_given, _map_variables(as_given, _as_0_1_read))
    former_digests = tuple(_digest(command, serve, each, text) for each in former)
    sources = tuple(local.sources)
    return App(name, digest, command, serve, runtime_env, folder, restart, former_digests, sources)


def _check_shared_options(draft: Draft, apps: Iterable[App]) -> None:
    first: dict[str, tuple[App, object]] = {}
    for app in (app for app in apps if app.serve):
        options = {"target_capacity": None} | shared_options(app.serve)
        for option, value in options.items():
            other, theirs = first.setdefault(option, (app, value))
            if value != theirs:
                draft.error(
                    ("apps", app.name, "serve"),
                    f"has another {option} than {other.name}. Serve has one for all applications.",
                )


def _map_variables(value: Any, convert: Callable[[Any], str]) -> Any:
    """With that applied to the values of every `env_vars`, however deep."""
    if isinstance(value, list):
        return [_map_variables(item, convert) for item in value]
    if not isinstance(value, dict):
        return value
    mapped = {name: _map_variables(item, convert) for name, item in value.items()}
    if "env_vars" in value and isinstance(variables := value["env_vars"] or {}, dict):
        mapped["env_vars"] = {name: convert(item) for name, item in variables.items()}
    return mapped


def _as_text(value: object) -> str:
    return "" if value is None else str(value)


def _as_0_1_read(value: object) -> str:
    """If it had no quotes, YAML made a number, a boolean or nothing of it."""
    is_plain = isinstance(value, str) and re.fullmatch(r"[\w.+-]{1,100}", value)
    with contextlib.suppress(yaml.YAMLError, ValueError):
        read = yaml.safe_load(str(value)) if is_plain else value
        return str(value if isinstance(read, list) else read)
    return str(value)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def _as_json(value: Any) -> Any:
    """What only YAML has, such as a date, becomes text. So does every key."""
    if isinstance(value, dict):
        plain = {_as_json(key): _as_json(item) for key, item in value.items()}
        return {key if isinstance(key, str) else json.dumps(key): v for key, v in plain.items()}
    if isinstance(value, list):
        return list(map(_as_json, value))
    return value if isinstance(value, str | int | float | None) else str(value)


def _serve_config(draft: Draft, name: str, given: str | dict[str, Any]) -> dict[str, Any]:
    key = ("apps", name, "serve")
    config = _read_file(draft, key, given) if isinstance(given, str) else given
    if config is None:
        return {}
    if isinstance(config, dict) and "import_path" in config:
        config = {"applications": [config]}
    config = config if isinstance(config, dict) else {}
    applications = config.get("applications")
    if not (isinstance(applications, list) and applications) or not all(
        isinstance(each, dict) and "import_path" in each for each in applications
    ):
        draft.error(key, "needs an `import_path`, or `applications` that each have one.")
        return {}
    named = [each | {"name": str(each.get("name", name))} for each in applications]
    if len({each["name"] for each in named}) < len(named):
        draft.error(key, "has applications of the same name. Give each a `name` of its own.")
    if not all(isinstance(each.get("runtime_env", {}), dict) for each in named):
        draft.error(key, "has a `runtime_env` that is not a mapping.")
    for section in (s for s in SERVE_SECTIONS if not isinstance(config.get(s) or {}, dict)):
        draft.error(key, f"has a `{section}` that is not a mapping.")
        return {}
    return {**config, "applications": named}


def _read_file(draft: Draft, key: KeyPath, text: str) -> object:
    """None if it is not to be read, or cannot be. `down` must work without it."""
    if not draft.check_files:
        return None
    path = draft.local_path(text)
    try:
        draft.texts[f"the Serve file of {key[1]}"] = read_text(path)
        return parse_part(path, key) or {}
    except BadFile as error:
        if draft.sets_up and error.line:
            draft.problems.append(Problem(Severity.ERROR, str(path), error.line, "", str(error)))
        elif draft.sets_up:
            draft.error(key, f"{text} {error}")
    return None
