"""Bringing the state that an earlier release wrote to the current format."""

from __future__ import annotations

import json
import sqlite3
from typing import Any

#: Format 1's flat fields of a node, by the part that now holds them and their name there.
_NODE_PARTS = {
    "allocation": {
        name: name for name in ("wanted_host", "token", "listed", "missing_since", "released")
    },
    "job": {"job": "id", "job_since": "since", "retry_at": "retry_at"},
    "install": {
        "stamp": "stamp",
        "steps": "steps",
        "touched": "may_run",
        "started_at": "started_at",
        "unseen_processes": "unseen_processes",
    },
    "ray": {
        "ray_node_id": "node_id",
        "epoch": "epoch",
        "joined_at": "joined_at",
        "died_at": "died_at",
    },
}
_RECORD_NAMES = {
    "ghosts": "stopped_ray_nodes",
    "survey": "probe_job",
    "survey_since": "probe_since",
}
#: Format 1 kept no deadline for a drain. This was the default of `timeouts.drain`.
_DRAIN_S = 300.0


def from_format_1(database: sqlite3.Connection) -> None:
    """Raises ValueError, KeyError or TypeError if a record is damaged."""

    def rows(kind: str) -> dict[str, Any]:
        found = database.execute("SELECT key, value FROM records WHERE kind = ?", (kind,))
        return {key: json.loads(value) for key, value in found}

    nodes = {key: _node(node) for key, node in rows("nodes").items()}
    hosts = {key: _host(host) for key, host in rows("hosts").items()}
    record = _record(rows("standing").get("", {}), rows("holds"), nodes)
    for kind, table in (("nodes", nodes), ("hosts", hosts)):
        database.executemany(
            "UPDATE records SET value = ? WHERE kind = ? AND key = ?",
            [(json.dumps(value), kind, key) for key, value in table.items()],
        )
    database.execute("DELETE FROM records WHERE kind IN ('standing', 'holds')")
    database.execute("INSERT INTO records VALUES ('cluster', '', ?)", (json.dumps(record),))


def _node(old: dict[str, Any]) -> dict[str, Any]:
    node = dict(old, stop_reason=old.get("fate", "none"))
    for part, names in _NODE_PARTS.items():
        node[part] = {new: old[name] for name, new in names.items() if name in old}
    node["ray"] |= {"stable_since": old["since"], "drain_until": old["since"] + _DRAIN_S}
    # An installer may translate an old release's stamps as it reads a host, so they are read anew.
    node["install"]["stamp"] = None
    return node


def _host(old: dict[str, Any]) -> dict[str, Any]:
    facts = old.get("facts") and {**old["facts"], "stamp": {}}
    return {"probed_at": old["looked_at"], "facts": facts, "failure": old.get("failure")}


def _record(old: dict[str, Any], holds: dict[str, str], nodes: dict[str, Any]) -> dict[str, Any]:
    record = {_RECORD_NAMES.get(name, name): value for name, value in old.items()}
    record["cordons"] = {
        "active": {host: {"kind": kind} for host, kind in holds.items()},
        "changed_at": dict.fromkeys(holds, 0.0),
    }
    record["updated_at"] = max((node["since"] for node in nodes.values()), default=0.0)
    if old.get("halted_rollout"):
        cause = "it failed before rayherd was upgraded"
        failure = {"fault": "failed", "summary": cause}
        entry = {"failures": 1, "failed_at": 0, "until": 0, "failure": failure, "node_type": ""}
        record["rollout"] = {"halt": {"cause": cause, "failure": entry}}
    return record
