"""The fields of Ray's GCS messages that rayherd uses, so that it needs no Ray installed.

The numbers have not changed their meaning from Ray 2.44 to 2.61.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    "text": _Field.TYPE_STRING,
    "bytes": _Field.TYPE_BYTES,
    "int": _Field.TYPE_INT64,
    "float": _Field.TYPE_DOUBLE,
}

# Each field is "number name type"; "type[]" is a list and "{type}" a map with text keys.
_MESSAGES = {
    "Empty": "",
    "StateReply": "1 state State",
    "State": "1 version int, 3 nodes Node[], 4 requests Counted[], 5 gangs Gang[],"
    "6 reservations Reservation[], 7 session text",
    "Node": "1 node_id bytes, 2 instance_id text, 3 node_type text, 4 available {float},"
    "5 total {float}, 6 dynamic_labels {text}, 8 status int, 9 idle_ms int, 10 address text,"
    "12 activity text[], 13 labels {text}",
    "Counted": "1 request Request, 2 count int",
    "Request": "1 resources {float}, 3 selectors Selector[]",
    "Selector": "1 rules Rule[]",
    "Rule": "1 key text, 2 operator int, 3 values text[]",
    "Gang": "1 requests Request[], 2 details text, 3 choices Bundles[]",
    "Bundles": "1 requests Request[], 2 locality Locality",
    "Locality": "1 constraint Constraint",
    "Constraint": "1 label text",
    "Reservation": "1 requests Counted[]",
    "ReportRequest": "1 report Report",
    "Report": "1 seen_version int, 2 version int, 3 launching Launching[], 4 infeasible Request[],"
    "5 infeasible_gangs Gang[], 6 infeasible_reservations Reservation[], 7 pending Pending[],"
    "8 failed Failed[]",
    "Launching": "1 instance_type text, 2 node_type text, 3 count int, 4 since int",
    "Pending": "1 instance_type text, 2 node_type text, 3 instance_id text, 4 address text,"
    "5 details text",
    "Failed": "1 instance_type text, 2 node_type text, 3 count int, 4 reason text, 5 since int,"
    "6 failed_at int",
    "ConfigRequest": "1 config Config",
    "Config": "1 min_resources {int}, 2 max_resources {int}, 3 groups Group[]",
    "Group": "1 resources {int}, 2 min_count int, 3 max_count int, 4 name text",
    "DrainRequest": "1 node_id bytes, 2 reason int, 3 message text, 4 deadline_ms int",
    "ClusterIdReply": "2 cluster_id bytes",
    "NodeInfoReply": "2 nodes NodeInfo[]",
    "NodeInfo": "1 node_id bytes, 2 address text, 5 port int, 7 is_dead int, 9 metrics_port int",
    "JobsRequest": "1 limit int, 3 skip_submissions int, 4 skip_running_tasks int",
    "JobsReply": "2 jobs Job[]",
    "Job": "1 id bytes, 2 is_dead int, 6 config JobConfig, 7 started_ms int, 8 ended_ms int,"
    "9 entrypoint text, 12 driver Driver",
    "JobConfig": "5 namespace text, 6 metadata {text}",
    "Driver": "1 node_id bytes",
    "WorkersRequest": "2 filters WorkerFilters",
    "WorkerFilters": "2 is_alive int",
    "WorkersReply": "2 workers Worker[]",
    "Worker": "2 address Driver, 5 kind int",
    "PutRequest": "1 key text, 2 value bytes, 3 overwrite int, 4 namespace text",
    "KeyRequest": "1 key text, 2 namespace text",
    "KeysReply": "2 keys text[]",
    "ValuesRequest": "1 keys text[], 2 namespace text",
    "ValuesReply": "2 entries Entry[]",
    "Entry": "1 key text, 2 value bytes",
    "PinRequest": "1 uri text, 2 seconds int",
    "GetReply": "2 value bytes",
    "ActorsRequest": "2 limit int, 3 filters ActorFilters",
    "ActorFilters": "3 state int",
    "ActorsReply": "2 actors Actor[]",
    "Actor": "4 job bytes, 6 state int, 9 address Driver, 11 is_detached int, 12 name text,"
    "20 started_ms int, 23 class_name text, 28 resources {float}",
    "GroupsReply": "2 groups PlacementGroup[]",
    "PlacementGroup": "3 bundles Bundle[], 5 state int, 6 job bytes",
    "Bundle": "2 resources {float}",
    "TasksRequest": "3 limit int, 4 filters TaskFilters",
    "TaskFilters": "6 states StateFilter[]",
    "StateFilter": "2 state text",
    "TasksReply": "2 tasks Task[]",
    "Task": "1 id bytes, 2 attempt int, 3 info TaskInfo, 4 updates TaskUpdates, 6 job bytes",
    "TaskInfo": "1 type int, 2 name text, 13 resources {float}",
    "TaskUpdates": "1 node_id bytes, 14 states TaskState[]",
    "TaskState": "1 state int",
}


@cache
def message(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(name))


@cache
def _pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="gcs.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        owner = file.message_type.add(name=name)
        for field in filter(None, fields.split(",")):
            number, field_name, kind = field.split()
            if kind.startswith("{"):
                entry = owner.nested_type.add(name=field_name.title().replace("_", "") + "Entry")
                entry.options.map_entry = True
                _add_field(entry, 1, "key", "text")
                _add_field(entry, 2, "value", kind.strip("{}"))
                kind = f"{name}.{entry.name}[]"
            _add_field(owner, int(number), field_name, kind)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def _add_field(owner: descriptor_pb2.DescriptorProto, number: int, name: str, kind: str) -> None:
    label = _Field.LABEL_REPEATED if kind.endswith("[]") else _Field.LABEL_OPTIONAL
    field = owner.field.add(name=name, number=number, label=label)
    kind = kind.removesuffix("[]")
    if kind in _SCALARS:
        field.type = _SCALARS[kind]
    else:
        field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
