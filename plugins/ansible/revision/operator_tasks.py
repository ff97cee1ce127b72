"""Refusing, before any host is touched, tasks and playbook copies that could not work."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

import yaml

from rayherd.api import BadFile, Draft, KeyPath, PlaybookCopies, Problem, Severity, read_yaml
from rayherd.plugins.ansible.features import FEATURES
from rayherd.plugins.ansible.revision.playbook import roles_of_each_play
from rayherd.plugins.ansible.revision.sources import files_of, find_role, reachable

_PLAY_KEYS = {"hosts", "import_playbook", "ansible.builtin.import_playbook"}
_REMOVED_VARIABLES = re.compile(
    r"\brayherd_(run|local|copies_first|go_ahead|unshared_ssh_args|tasks|own_tasks)\b"
)
_AT_THEIR_OWN_PACE = "cannot work, as each host goes at its own pace."
#: Keywords that Ansible's `free` strategy ignores.
_IGNORED_KEYWORDS = {
    "run_once": f"{_AT_THEIR_OWN_PACE} For one host alone, write `when: rayherd_is_head`.",
    "any_errors_fatal": f"{_AT_THEIR_OWN_PACE} Remove it: a failure halts a rollout anyway.",
}


def check_tasks(draft: Draft) -> None:
    """Find the roles that `tasks:` names, and refuse what would fail once hosts were changed."""
    if not draft.check_files:
        return
    folder = draft.path.absolute().parent
    for key, hook in draft.hooks.items():
        name = str(hook.path.relative_to(folder)) if hook.path.parent == folder else ""
        if name and not os.access(hook.path, os.F_OK) and not name.endswith((".yml", ".yaml")):
            path = find_role(name, folder) or hook.path
            hook = draft.hooks[key] = replace(hook, path=path, is_role=path != hook.path, name=name)
        if hook.variables and os.path.isfile(hook.path):  # noqa: PTH113 - it never raises
            draft.error(key, "names a task file, and only a role takes `vars`.")
        elif draft.sets_up and os.path.isfile(hook.path):  # noqa: PTH113
            _check_task_file(draft, key, hook.path)
    paths = [hook.path for hook in draft.hooks.values()]
    copies = PlaybookCopies(folder, paths)
    for path, fix in copies.outdated.items():
        # `down` must work whatever the files hold.
        _report(draft, path, None, fix, Severity.ERROR if draft.sets_up else Severity.WARNING)
    if draft.sets_up and not copies.outdated:
        _check_copies(draft, copies)
    if draft.sets_up and not any(problem.severity is Severity.ERROR for problem in draft.problems):
        edited = [copies.copies[part] for part in copies.edits if part.startswith(("roles/", "s"))]
        for source in reachable([*paths, *edited], folder):
            for file in filter(_holds_tasks, files_of(source)):
                _check_keywords(draft, file)


def _report(
    draft: Draft, path: Path, line: int | None, cause: str, severity: Severity = Severity.ERROR
) -> None:
    draft.problems.append(Problem(severity, str(path), line, "", cause))


def _holds_tasks(file: Path) -> bool:
    is_data = {"files", "templates", "vars", "defaults"} & {file.parent.name}
    return file.suffix in (".yml", ".yaml") and not is_data


def _check_keywords(draft: Draft, file: Path) -> None:
    # A search of the text first, as every pass comes here.
    suspects = "|".join([*_IGNORED_KEYWORDS, _REMOVED_VARIABLES.pattern, "rayherd_shell"])
    if not re.search(suspects, file.read_text(errors="replace")):
        return
    nodes = [_parse(draft, file)]
    for node in nodes:
        if isinstance(node, yaml.ScalarNode) and (gone := _REMOVED_VARIABLES.search(node.value)):
            cause = f"{gone[0]} has gone with the phase files. docs/playbooks.md lists the modules."
            _report(draft, file, node.start_mark.line + 1, cause)
        elif isinstance(node, yaml.SequenceNode):
            nodes += node.value
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                nodes.append(value)
                if cause := _refusal(str(key.value), value):
                    _report(draft, file, key.start_mark.line + 1, f"{key.value} {cause}")


def _refusal(keyword: str, value: yaml.Node) -> str:
    if keyword == "rayherd_shell" and isinstance(value, yaml.MappingNode):
        is_old = any(key.value in ("files", "templates") for key, _ in value.value)
        return "no longer writes files. Use rayherd_file." if is_old else ""
    return "" if str(value.value).lower() in ("false", "no") else _IGNORED_KEYWORDS.get(keyword, "")


def _check_task_file(draft: Draft, key: KeyPath, path: Path) -> None:
    tasks = _parse(draft, path)
    plays = [
        task
        for task in (tasks.value if isinstance(tasks, yaml.SequenceNode) else ())
        if isinstance(task, yaml.MappingNode)
        and any(k.value in tuple(_PLAY_KEYS) for k, _ in task.value)
    ]
    if plays:
        draft.error(
            key,
            f"{path.name} is a whole playbook (line {plays[0].start_mark.line + 1} starts a play), "
            "but rayherd chooses the hosts. Keep only the list under the play's `tasks:` in that "
            "file, or name the play's roles here.",
        )


def _check_copies(draft: Draft, copies: PlaybookCopies) -> None:
    for part, edited in copies.edits.items():
        own, stock = (copies.files(part, p) for p in (copies.copies[part], copies.stock(part)))
        for name in sorted(edited.keys() & stock.keys()):
            if name not in own and name.endswith("tasks/main.yml"):
                _report(draft, copies.folder / name, None, "is missing. Remove the whole role.")
            elif name in own and _is_empty(draft, own[name]):
                fix = "Remove your copy to use the stock one. A task file that does nothing is []."
                _report(draft, own[name], None, f"is empty. {fix}")
    if "site.yml" in copies.edits and _parse(draft, site := copies.copies["site.yml"]):
        # Without the role of `tls`, say, Ray would start unencrypted.
        needed = {"finish", *(f.role for f in FEATURES if f.role and f.is_wanted(draft))}
        for role in sorted(needed - set().union(*roles_of_each_play(site))):
            _report(
                draft, site, None, f"lacks the role {role} under `roles:`. This cluster needs it."
            )


def _is_empty(draft: Draft, path: Path) -> bool:
    if path.suffix != ".yml":
        return not path.read_bytes().strip()
    known = len(draft.problems)
    root = _parse(draft, path)
    return len(draft.problems) == known and (root is None or root.tag.endswith(":null"))


def _parse(draft: Draft, path: Path) -> yaml.Node | None:
    try:
        root: yaml.Node | None = read_yaml(path, yaml.compose)
    except BadFile as error:
        _report(draft, path, error.line, str(error))
        return None
    return root
