"""Where the doctor draws its lines."""

from dataclasses import replace
from pathlib import Path

import pytest

from rayherd.doctor.checks import check_controller, check_host
from rayherd.doctor.model import Clock, Examination, Port, PortProbe, Reply, Runtime, Space
from rayherd.doctor.ports import check_ports, needed_ports
from rayherd.model.install import HostFacts, Stamp
from rayherd.model.machines import Host
from rayherd.model.spec import ClusterSpec, NodeType

GIB = 2**30
SPEC = ClusterSpec("lab", Path("cluster.yaml"), {}, {})
GOOD = Runtime(ray_path="/bin/ray", ray_version="2.61.0", python_version="3.11.2")


def node(start="ray start", setup=(), is_head=False, **seen):
    inner = {name: seen.pop(name) for name in list(seen) if name in Runtime.__slots__}
    node_type = NodeType("t", is_head, setup_commands=setup, start_commands=(start,))
    seen = {"runtime": replace(GOOD, **inner), **seen}
    return Examination(Host("h", "10.0.0.2"), node_type, "10.0.0.2", **seen)


def verdict(worker, head=None, spec=SPEC):
    findings = check_host(spec, worker, head or node(is_head=True, clock=Clock(100, 0.1)))
    return " ".join(f"{finding.severity}:{finding.check}" for finding in findings)


@pytest.mark.parametrize(
    ("worker", "expected"),
    [
        (node(), ""),
        (node(runtime=None), ""),
        (node(ray_path="", setup=("pip install ray",)), "warning:ray_path"),
        (node(ray_path="", setup=("x",), facts=HostFacts(Stamp(setup="s"))), "error:ray_path"),
        (node("source env/bin/activate && ray start", ray_path=""), "warning:ray_path"),
        (node("/opt/env/bin/ray start", ray_version="2.44.0"), "warning:ray_version"),
        (node(ray_version="", python_version=""), ""),
        (node(python_version="3.11.9"), "error:python_version"),
        (node(python_version="3.11.9", any_patch=True), ""),
        (node(python_version="3.12.2", any_patch=True), "error:python_version"),
        (node(temp=Space("/tmp", 100 * GIB, 6 * GIB)), ""),
        (node(temp=Space("/tmp", 100 * GIB, 4 * GIB)), "warning:disk"),
        (node(home=Space("/home", 100 * GIB, 0)), "error:disk"),
        (node(shm=Space("", 4 * GIB, 4 * GIB), available_memory=10 * GIB), ""),
        (node(shm=Space("", 4 * GIB, GIB), available_memory=10 * GIB), "warning:shm"),
        (node(shm=Space("", 4 * GIB, GIB), available_memory=10 * GIB, raylet_ports=(1,)), ""),
        (node(clock=Clock(101, 0.1)), ""),
        (node(clock=Clock(105, 4)), ""),
        (node(clock=Clock(105, 0.1)), "warning:clock"),
        (node(interfaces={"eth0": "10.0.0.2", "docker0": "172.17.0.1"}), ""),
        (node(interfaces={"eth0": "10.0.0.2", "ib0": "10.1.0.2"}), "warning:interfaces"),
        (node("ray start --node-ip-address=$IP", interfaces={"a": "1", "b": "2"}), ""),
        (node(ends_processes=True), "error:logout"),
        (node(open_files=4096), "warning:open_files"),
        (node(open_files=65536), ""),
        (node(cleaned=("10d", "/tmp/ray")), "warning:temp_cleaned"),
        (node(listening=frozenset({6379})), ""),
        (node(ssh_error="something new {0}", ray_path=""), "error:ssh"),
    ],
)
def test_a_host_is_faulted_only_for_what_was_seen_and_will_matter(worker, expected):
    assert verdict(worker) == expected


@pytest.mark.parametrize(
    ("worker", "expected"),
    [
        (node(ray_path=""), ""),
        (node(ray_version="2.44.0"), ""),
        (node(ray_path="", facts=HostFacts(Stamp(setup="s"))), "error:ray_path"),
    ],
)
def test_with_a_runtime_a_host_needs_no_ray(worker, expected):
    spec = replace(SPEC, config={"runtime": {"architectures": ["x86_64"], "glibc": "2.28"}})

    assert verdict(worker, spec=spec) == expected


def test_nothing_is_compared_with_a_head_that_was_not_seen():
    assert verdict(node(ray_version="2.44.0"), node(runtime=None, ssh_error="timed out")) == ""


def test_another_ray_is_no_fault_where_hosts_are_shared():
    shared = replace(SPEC, share_hosts=True)

    assert verdict(node(facts=HostFacts(foreign_ray=True)), spec=shared) == ""


def test_the_controller_needs_rsync_only_for_files():
    specs = (SPEC, replace(SPEC, synced_files=("~/a",)))

    assert [check_controller(spec, False)[0].severity for spec in specs] == ["warning", "error"]


@pytest.mark.parametrize(
    ("flags", "numbers"),
    [
        ("", [45678, 10002]),
        ("--node-manager-port=1 --object-manager-port 2 --min-worker-port='3'", [1, 2, 3]),
        ("--node-manager-port=1$N --object-manager-port=$M --min-worker-port=0", []),
    ],
)
def test_ports_that_the_start_commands_fix_are_the_ones_tried(flags, numbers):
    assert [port.number for port in needed_ports(SPEC, node(f"ray start {flags}"))] == numbers


def test_a_refusal_counts_only_where_ray_listens():
    def probe(name, listening):
        return PortProbe(name, True, "10.0.0.1", Port(6379, "GCS", listening), Reply.REFUSED)

    assert [f.host for f in check_ports([probe("a", False), probe("b", True)])] == ["b"]
