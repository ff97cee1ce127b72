from pathlib import Path

from rayherd.ansible.groups import node_groups
from rayherd.api import ClusterSpec, Host, Instance, NodeType


def test_node_types_whose_names_ansible_would_merge_keep_a_group_each():
    types = {name: NodeType(name) for name in ("a-b", "a_b")}
    spec = ClusterSpec("lab", Path("cluster.yaml"), {}, types, "a-b")
    first, second = (Instance(name, name, host=Host(f"in-{name}", "10.0.0.1")) for name in types)

    assert node_groups(spec, [first, second]) == {
        "ray_head": {},
        "ray_workers": {"in-a-b": None, "in-a_b": None},
        "ray_type_a_b": {"in-a-b": None},
        "ray_type_a_b_": {"in-a_b": None},
    }
    # A job for one of them alone names its group as the whole inventory does.
    assert node_groups(spec, [second])["ray_type_a_b_"] == {"in-a_b": None}
