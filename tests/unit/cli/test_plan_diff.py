"""The old and new lines that `plan --diff` shows."""

from types import SimpleNamespace

from rayherd.model.revisions import RevisionRecord, Rollout
from rayherd.model.state import ClusterRecord, ClusterState
from rayherd.operations.plan_diff import changed_lines
from rayherd.reconciler.cluster import Cluster
from tests.unit.config.inputs import LOCAL, write

CLUSTER = LOCAL + "tasks: {after_setup: [extra.yml]}\nenvironment: {variables: {%s}}\n"
TASKS = "- debug:\n    msg: %s\n  vars:\n    db_password: hunter2\n"


def test_the_file_and_the_operators_tasks_are_compared_and_credentials_are_masked():
    path = write("cluster.yaml", CLUSTER % "LEVEL: 1, HF_TOKEN: hunter2")
    write("extra.yml", TASKS % "old")
    with Cluster(path) as cluster:
        revision = cluster.revisions.latest(with_stamps=True).id
        cluster.revisions.save_latest("")
    record = ClusterRecord(rollout=Rollout(known_good={"any": revision}))
    state = ClusterState(record, revisions={revision: RevisionRecord(1, 0.0)})
    write("cluster.yaml", CLUSTER % "LEVEL: 2, HF_TOKEN: hunter2")
    write("extra.yml", TASKS % "new")

    with Cluster(path, read_only=True) as cluster:
        lines = changed_lines(cluster, SimpleNamespace(before=state, spec=cluster.spec))

    assert [line for line in lines if line[0] in "+-"] == [
        "--- cluster.yaml (revision 1)",
        "+++ cluster.yaml (now)",
        "-    LEVEL: '1'",
        "+    LEVEL: '2'",
        "--- extra.yml (revision 1)",
        "+++ extra.yml (now)",
        "-    msg: old",
        "+    msg: new",
    ]
    assert "hunter2" not in str(lines)
