"""Loading a cluster file: parse, choose plugins, validate, prepare, build."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from rayherd.api import BadFile, Draft, Installer, KeyPath, Provider
from rayherd.config import checks, health_checks, providers, yaml_file
from rayherd.config.apps import read_apps
from rayherd.config.build import build
from rayherd.config.schema import cluster_schema, node_type_schema
from rayherd.config.validation import validate
from rayherd.deadline import call_within
from rayherd.files.folders import cache_directory
from rayherd.model.events import Problem, Severity
from rayherd.model.passes import Traits
from rayherd.model.spec import ClusterSpec, RunOptions, Timeouts
from rayherd.registry import PluginError, Registry, describe

T = TypeVar("T")


class BadInput(Exception):
    """The input has errors. `problems` holds all of them, and the warnings."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = _in_order(problems)
        super().__init__("\n".join(map(str, self.problems)))


@dataclass(frozen=True)
class Loaded:
    spec: ClusterSpec
    #: Warnings only.
    problems: tuple[Problem, ...]
    provider_class: type[Provider]
    installer_class: type[Installer]
    registry: Registry


def load(
    path: Path,
    *,
    check_files: bool = True,
    sets_up: bool = True,
    overrides: Mapping[str, Any] | None = None,
    run_options: RunOptions | None = None,
    parsed: Draft | None = None,
) -> Loaded:
    """Load a cluster file, with `overrides` in place of top-level keys. Raises BadInput.

    A command that `sets_up` no host, such as `down`, works without the mounts' sources. With
    `parsed`, the file is not read again.
    """
    draft = parsed or parse(path)
    draft.check_files, draft.sets_up = check_files, sets_up
    draft.run_options = run_options or RunOptions()
    draft.cache_dir = cache_directory()
    draft.config.update(overrides or {})
    with _as_bad_input(path):
        return _load(draft)


@contextlib.contextmanager
def _as_bad_input(path: Path) -> Iterator[None]:
    """Whatever the files trip over, cron has to go on healing with the last ones that loaded."""
    try:
        yield
    except (BadInput, PluginError):
        raise
    except Exception as error:
        message = f"cannot be loaded: {describe(error)}"
        raise BadInput([Problem(Severity.ERROR, str(path), None, "", message)]) from error


def _load(draft: Draft) -> Loaded:
    check_files, sets_up = draft.check_files, draft.sets_up

    registry = Registry()
    plugins = _load_listed_plugins(draft, registry)
    provider = _choose(draft, "provider", registry.provider)
    if draft.config.get("installer") is None:
        draft.config["installer"] = {}
    if provider and isinstance(draft.config["installer"], dict):
        draft.config["installer"].setdefault("type", provider.default_installer)
    installer = _choose(draft, "installer", registry.installer)

    checks.drop_retired_keys(draft)
    checks.find_placeholders(draft)
    parts = providers.split_off(draft)
    own_providers = {part.name: _choose(part, "provider", registry.provider) for part in parts}
    settings = {"plugin_settings": _attempt(draft, ("plugins",), registry.settings_rules) or {}}
    # The keys of an installer that could not be found are not known to be wrong.
    maybe_its = {} if installer else {key: {"nullable": True} for key in draft.config}
    _run_plugin_code(
        draft,
        provider,
        lambda: validate(draft, maybe_its | cluster_schema(provider, installer) | settings),
    )
    for part in parts:
        _validate_part(part, own_providers[part.name], installer)
    providers.put_back(draft, parts)
    checks.default_cluster_name(draft)
    if check_files:
        checks.check_keys(draft)
    checks.list_hooks(draft)
    if provider and installer and draft.config.keys() >= {"provider", "installer"}:
        for part in parts:
            if (own := own_providers[part.name]) and "provider" in part.config:
                providers.check_fit(draft, provider, part, own)
                part.inherit(draft.config)
                _prepare_provider(part, own, installer)
        with providers.hidden(draft, parts):
            _prepare_provider(draft, provider, installer)
        draft.has_join_scripts = any(
            p and p.starts_ray for p in (provider, *own_providers.values())
        )
        _run_plugin_code(draft, installer, partial(installer.prepare, draft))
        checks.check_node_types(draft, needs_head=provider.manages_head)
    health_checks.check(draft)
    apps = read_apps(draft)
    if check_files and sets_up:
        checks.check_sources(draft)
    if draft.failed or not provider or not installer:
        raise BadInput(draft.problems)
    spec = providers.with_providers(build(draft, plugins, apps), parts)
    spec = _with_starters(spec, registry)
    return Loaded(spec, _in_order(draft.problems), provider, installer, registry)


def traits_of(
    provider: type[Provider], installer: type[Installer], section: Mapping[str, Any], is_own: bool
) -> Traits:
    """`is_own` is true of a node type's own provider."""
    installs = installer.manages_hosts and not provider.starts_ray
    starts_itself = section.get("disable_node_updaters") or (
        is_own and provider.default_installer == "none"
    )
    return Traits(
        reuses_hosts=provider.reuses_hosts,
        manages_head=provider.manages_head,
        installs_head=installs,
        installs_workers=installs and not starts_itself,
        starts_ray=provider.starts_ray,
    )


def _with_starters(spec: ClusterSpec, registry: Registry) -> ClusterSpec:
    installer = registry.installer(spec.installer)
    top, *own = (
        traits_of(registry.provider(each.provider), installer, each.provider, each is not spec)
        for each in (spec, *spec.providers.values())
    )
    return replace(
        spec,
        starts_head=top.manages_head and (top.installs_head or top.starts_ray),
        starts_workers=all(each.installs_workers or each.starts_ray for each in (top, *own)),
    )


def with_plugins(spec: ClusterSpec) -> Loaded:
    """For a spec that was loaded earlier. It reads no file but the plugins'. Raises PluginError."""
    registry = Registry()
    for name in spec.plugins:
        registry.load(name)
    provider, installer = registry.provider(spec.provider), registry.installer(spec.installer)
    return Loaded(spec, (), provider, installer, registry)


def cluster_name(path: Path) -> str:
    """The name alone, which says where the state is before the rest is loaded."""
    return name_in(parse(path))


def name_in(draft: Draft) -> str:
    return str(draft.config.get("cluster_name") or "default")


def parse(path: Path) -> Draft:
    with _as_bad_input(path):
        try:
            draft = yaml_file.parse(path)
        except BadFile as error:
            problem = Problem(Severity.ERROR, str(path), error.line, "", str(error))
            raise BadInput([problem]) from error
    checks.refuse_other_kinds(draft)
    if draft.failed:
        raise BadInput(draft.problems)
    return draft


def _load_listed_plugins(draft: Draft, registry: Registry) -> tuple[str, ...]:
    listed = draft.config.get("plugins")
    names = []
    for position, name in enumerate(listed if isinstance(listed, list) else ()):
        if isinstance(name, str):
            names.append(str(draft.local_path(name)) if name.endswith(".py") else name)
            _attempt(draft, ("plugins", position), partial(registry.load, names[-1]))
    return tuple(names)


def _choose(draft: Draft, name: str, find: Callable[[Mapping[str, Any]], T]) -> T | None:
    section = draft.config.get(name)
    if not isinstance(section, dict) or not isinstance(section.get("type"), str):
        return None  # The schema reports it.
    return _attempt(draft, (name, "type"), lambda: find(section))


def _validate_part(
    part: providers.NodeTypeDraft, own: type[Provider] | None, installer: type[Installer] | None
) -> None:
    _run_plugin_code(part, own, lambda: validate(part, node_type_schema(own, installer)))


def _prepare_provider(draft: Draft, provider: type[Provider], installer: type[Installer]) -> None:
    _run_plugin_code(draft, provider, partial(provider.prepare, draft))
    if provider.starts_ray:
        providers.warn_of_unused_keys(draft, provider, installer)


def _attempt(draft: Draft, key: KeyPath, call: Callable[[], T]) -> T | None:
    try:
        return call()
    except PluginError as error:
        draft.error(key, str(error))
        return None


def _run_plugin_code(
    draft: Draft, plugin: type[Provider | Installer] | None, call: Callable[[], None]
) -> None:
    try:
        call_within(Timeouts().plugin, call)
    except Exception as error:
        if plugin is None:
            raise
        # With values taken out of the file, a plugin that trips over the gap adds nothing.
        if not draft.failed:
            draft.error(("provider",), f"plugin {plugin.__module__} failed: {describe(error)}")


def _in_order(problems: Sequence[Problem]) -> tuple[Problem, ...]:
    return tuple(sorted(problems, key=lambda problem: (problem.file, problem.line or 0)))
