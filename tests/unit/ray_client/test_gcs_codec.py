"""Our messages against the ones that Ray itself generates."""

from ray.core.generated import autoscaler_pb2 as rays

from rayherd.model.demand import Demand, Gang, LabelRule, RayNode, RayStatus, Shape, Strategy
from rayherd.model.install import Failure, Fault
from rayherd.model.phases import Phase
from rayherd.model.report import NodeGroup, Report
from rayherd.model.sizing import Unmet
from rayherd.model.state import Backoff, Node
from rayherd.ray_client import gcs_codec
from rayherd.ray_client.gcs_messages import message
from tests.unit.planning.builders import instance

NOT_IN_ZONE = {
    "label_constraints": [{"label_key": "zone", "operator": 2, "label_values": ["b", "a"]}]
}
PICKY = Shape.of({"GPU": 0.5}, (LabelRule("zone", ("a", "b"), negated=True),))
PLAIN = Shape.of({"CPU": 1})


def test_rays_state_is_read_whole():
    plain = {"resources_bundle": {"CPU": 1}, "label_selectors": [{}]}
    picky = {"resources_bundle": {"GPU": 0.5}, "label_selectors": [NOT_IN_ZONE]}
    node = {
        "node_id": b"\x01",
        "instance_id": "i",
        "ray_node_type_name": "t",
        "node_ip_address": "10.0.0.1",
        "status": rays.NodeStatus.IDLE,
        "total_resources": {"CPU": 2},
        "available_resources": {"CPU": 1},
        "labels": {"zone": "c"},
        "dynamic_labels": {"_PG_g1": ""},
        "idle_duration_ms": 1500,
    }
    reply = rays.GetClusterResourceStateReply(
        cluster_resource_state={
            "node_states": [node],
            "pending_resource_requests": [
                {"request": plain, "count": 3},
                {"request": picky, "count": 1},
            ],
            "pending_gang_resource_requests": [
                {
                    "requests": [plain],
                    "details": "g2:STRICT_SPREAD|PENDING",
                    "bundle_selectors": [{"resource_requests": [picky]}],
                }
            ],
            "cluster_resource_constraints": [
                {"resource_requests": [{"request": plain, "count": 5}]}
            ],
        }
    )

    state = gcs_codec.read_state(message("StateReply").FromString(reply.SerializeToString()).state)

    assert state.nodes == (
        RayNode(
            "01",
            "i",
            "t",
            "10.0.0.1",
            RayStatus.IDLE,
            {"CPU": 2},
            {"CPU": 1},
            {"zone": "c"},
            frozenset({"g1"}),
            1.5,
        ),
    )
    assert state.demand == Demand(
        {PLAIN: 3, PICKY: 1}, (Gang("g2", Strategy.STRICT_SPREAD, (PICKY,)),), {PLAIN: 5}
    )


def test_ray_reads_our_reports():
    queued = Node("n1", "worker", False, Phase.LAUNCHING, 5, "")
    installing = Node("n2", "worker", False, Phase.INSTALLING, 5, "", instance=instance("a"))
    failed = Backoff(1, 7, 17, Failure(Fault.FAILED, "broke"), "worker", "b")
    report = Report(
        3,
        (queued, installing),
        (failed,),
        (Unmet(PICKY, 1, ""),),
        (NodeGroup("worker", {"CPU": 4}, 1, 9),),
    )

    state = rays.ReportAutoscalingStateRequest.FromString(
        gcs_codec.write_report(report, 2.0).SerializeToString()
    ).autoscaling_state
    config = rays.ReportClusterConfigRequest.FromString(
        gcs_codec.write_config(report).SerializeToString()
    )

    assert state.autoscaler_state_version == 2000
    assert [(r.ray_node_type_name, r.count) for r in state.pending_instance_requests] == [
        ("worker", 1)
    ]
    assert [(i.instance_id, i.details) for i in state.pending_instances] == [("id-a", "installing")]
    assert [(f.reason, f.failed_ts) for f in state.failed_instance_requests] == [("b broke", 7)]
    assert (
        state.infeasible_resource_requests[0].label_selectors[0].label_constraints[0].operator == 2
    )
    assert list(config.cluster_config.node_group_configs) == [
        rays.NodeGroupConfig(name="worker", resources={"CPU": 4}, min_count=1, max_count=9)
    ]
