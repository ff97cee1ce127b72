"""From hosts with no Python and no route out to a cluster on a second network, over TLS."""

import json
import os
import shutil
import subprocess

import pytest

from tests.e2e.features.torch_environment import torch_python
from tests.e2e.scenario import Scenario
from tests.rack.lab import HEAD_START, RAYHERD, WORKER_START, eventually
from tests.rack.rack import TOOLS, UID, USER
from tests.unit.config.inputs import LOCAL

ADDRESSES = ["10.88.0.10", "10.88.0.11"]
RUNTIME = {"python": "3.12", "ray": "2.61.0", "requirements": "requirements.txt", "keep": 2}

# Prints what `work(rank)` returns on each node.
ON_EACH_NODE = """
import json, ray
ray.init()
nodes = sorted(node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"])
tasks = [ray.remote(resources={f"node:{n}": 0.01})(work).remote(i) for i, n in enumerate(nodes)]
print(json.dumps(ray.get(tasks)))
"""
IMPORTS = """
def work(rank):
    import importlib.util, os, sys, cowsay, ray
    return {
        "address": ray.util.get_node_ip_address(),
        "python": sys.version_info[:2],
        "own_package": bool(importlib.util.find_spec("inflection")),
        "variables": [os.environ[name] for name in NAMES],
    }
NAMES = ["RAY_HEAD_IP", "VLLM_HOST_IP", *(f"{x}_SOCKET_IFNAME" for x in ("NCCL", "GLOO", "TP"))]
"""
ALL_REDUCE = """
import os, sys, torch, torch.distributed as dist
rank = int(sys.argv[1])
dist.init_process_group("gloo", f"tcp://{os.environ['RAY_HEAD_IP']}:29500", rank=rank, world_size=2)
total = torch.tensor([20 + rank])
dist.all_reduce(total)
print(total.item())
dist.destroy_process_group()
"""
# Writing and removing gigabytes would take most of the time.
IN_MEMORY = f"cd ~{USER}; mkdir .rayherd; mount -t tmpfs -o uid={UID},mode=700 tmpfs .rayherd"
CLOSED_FIREWALL = """
table inet filter {
  chain input {
    type filter hook input priority 0; policy drop
    iif lo accept; ct state established,related accept; tcp dport 22 accept
  }
}"""
ASK_THE_GCS = """
import grpc, os
ca, key, own = (
    open(os.environ[f"RAY_TLS_{name}"], "rb").read()
    for name in ("CA_CERT", "SERVER_KEY", "SERVER_CERT")
)
for channel in (
    grpc.insecure_channel("10.88.0.10:6379"),
    grpc.secure_channel("10.88.0.10:6379", grpc.ssl_channel_credentials(ca)),
    grpc.secure_channel("10.88.0.10:6379", grpc.ssl_channel_credentials(ca, key, own)),
):
    call = channel.unary_unary("/ray.rpc.NodeInfoGcsService/GetClusterId")
    print(call.future(b"", 30).code().name)
"""


def build(lab):
    """Outside the rack, whose controller has no route out, and with this machine's mirrors."""
    folders = {"XDG_CACHE_HOME": ".cache", "XDG_DATA_HOME": ".local/share"}
    environment = os.environ | {name: str(lab.rack.home / path) for name, path in folders.items()}
    subprocess.run([RAYHERD, "build", lab.file], env=environment, check=True, stdout=2)


def on_each_node(lab, code):
    script = lab.write("job.py", code + ON_EACH_NODE)
    return json.loads(lab.run("submit", script).stdout.splitlines()[-1])


def versions(lab, index):
    """By name, an identity that changes if the version is unpacked again."""
    lines = lab.rack.sh(index, "ls -i .rayherd/lab/runtimes").splitlines()
    return {name: inode for inode, name in map(str.split, lines)}


scenario = Scenario()


@pytest.fixture
def lab(make_lab):
    lab = make_lab(2)
    for index, interface in enumerate(("fast0", "ib7")):
        lab.rack.remove_python(index)
        lab.rack.sh(index, IN_MEMORY, root=True)
        lab.rack.add_interface(index, interface, f"{ADDRESSES[index]}/24")
    (TOOLS / "runtime-cache").mkdir(exist_ok=True)
    (lab.rack.home / ".cache").symlink_to(TOOLS / "runtime-cache")
    lab.write("requirements.txt", "cowsay\n")
    lab.write("hosts.ini", f"[ray_head]\n{lab.rack.address(0)}\n[cpu]\n{lab.rack.address(1)}\n")
    lab.edit(
        provider={"type": "local", "inventory": "hosts.ini"},
        head_node_type="head",
        available_node_types={
            "head": {"group": "ray_head"},
            "cpu": {"group": "cpu", "runtime": {"packages": ["inflection"]}},
        },
        head_start_ray_commands=[HEAD_START],
        worker_start_ray_commands=[WORKER_START],
        setup_commands=["cowsay -t moo >said"],
        runtime=RUNTIME,
        network="10.88.0.0/24",
        tls=True,
        ports="fixed",
        keep_ray_sessions=1,
    )
    return lab


@scenario.step
def the_cluster_comes_up_behind_the_printed_firewall_after_one_build(lab):
    rules = lab.run("firewall", "--for", "nftables").stdout
    for index in (0, 1):
        assert lab.rack.sh(index, "PATH=/usr/bin:/bin; python3 -V || echo none") == "none"
        lab.rack.sh(index, f"nft -f - <<<'{CLOSED_FIREWALL}'\n{rules}", root=True)
    build(lab)
    assert lab.json("doctor")["findings"] == []

    lab.up()

    assert on_each_node(lab, IMPORTS) == [
        {
            "address": address,
            "python": [3, 12],
            "own_package": is_worker,
            "variables": [ADDRESSES[0], address, *[interface] * 3],
        }
        for address, interface, is_worker in zip(
            ADDRESSES, ("fast0", "ib7"), (False, True), strict=True
        )
    ]
    assert "moo" in lab.read(1, "said")
    assert lab.json("doctor")["findings"] == []


@scenario.step
def a_second_up_restarts_nothing(lab):
    before = lab.raylets(), lab.playbook_runs()

    lab.up()

    assert (lab.raylets(), lab.playbook_runs()) == before and len(before[0]) == 2


@scenario.step
def each_node_has_its_own_key_and_the_gcs_accepts_nobody_without_one(lab):
    keys = {lab.rack.sh(index, "cat .rayherd/lab/*/tls/node.key") for index in (0, 1)}
    authority = (lab.rack.home / ".local/share/rayherd/lab/tls/authority.key").read_text().strip()

    answers = lab.run("submit", lab.write("ask.py", ASK_THE_GCS)).stdout.split()

    # With a certificate, the GCS answers and asks for the token.
    assert answers == ["UNAVAILABLE", "UNAVAILABLE", "UNAUTHENTICATED"]
    assert len({*keys, authority}) == 3
    state = b"".join(path.read_bytes() for path in lab.state.rglob("*") if path.is_file())
    assert not any(key.splitlines()[2].encode() in state for key in (*keys, authority))


@scenario.step
def gloo_reduces_across_the_second_network(lab):
    for index in (0, 1):
        lab.rack.firewall(index, "ip saddr { 10.77.0.10, 10.77.0.11 } iif != lo drop")
    code = f"""
def work(rank):
    import subprocess
    return int(subprocess.check_output([{str(torch_python())!r}, "-c", {ALL_REDUCE!r}, str(rank)]))
"""

    assert on_each_node(lab, code) == [41, 41]


@scenario.step
def a_renewal_restarts_every_node_with_a_new_certificate_and_prunes_sessions(lab):
    def certificates():
        return {lab.rack.sh(index, "cat .rayherd/lab/*/tls/node.crt") for index in (0, 1)}

    old, raylets = certificates(), lab.raylets()
    lab.rack.sh(0, "mkdir /tmp/ray/{mine,session_2020-01-0{1,2}_00-00-00_000000_1}")
    ended, newer = "session_2021-01-01_00-00-00_000000_1", "session_2021-01-02_00-00-00_000000_1"
    for own in (ended, newer):
        lab.rack.sh(
            0, f"mkdir /tmp/ray/{own}; echo /tmp/ray/{own} | tee -a .rayherd/lab/*/sessions"
        )
    lab.edit(tls={"generation": 2, "days": 20})

    lab.up()

    assert len(old | certificates()) == 4 and not lab.raylets().items() & raylets.items()
    assert "set tls.generation to 3" in lab.run("status").stdout
    kept = lab.rack.sh(0, "cd /tmp/ray; ls -d mine session_2*").split()
    assert kept[0] == "mine" and ended not in kept
    assert [name[:13] for name in kept[1:3]] == ["session_2020-"] * 2 and len(kept) == 5


@scenario.step
def undoing_a_change_of_runtime_sends_nothing_and_old_ones_are_pruned(lab):
    first = versions(lab, 1)
    lab.rack.sh(1, "mkdir .rayherd/lab/runtimes/0123456789abcdef")
    del lab.config["available_node_types"]["cpu"]["runtime"]
    lab.edit()
    lab.up()
    both = versions(lab, 1)
    lab.run("exec", "--workers", "! python -c 'import inflection' 2>/dev/null")

    undo = lab.rack.on_controller(RAYHERD, "rollout", "undo", lab.file, "--to-revision=2")
    subprocess.run(undo, env=lab.environment(), check=True)

    lab.run("exec", "--workers", "python -c 'import inflection'")
    assert versions(lab, 1) == both and both.keys() == {*first, *versions(lab, 0)}


@scenario.step
def a_repair_takes_the_runtime_from_a_running_node_when_the_controller_has_lost_it(lab):
    lab.up()
    cache, before = lab.rack.home / ".cache", versions(lab, 0)
    cache.unlink()
    lab.rack.sh(1, f"kill -KILL {lab.raylets()[1]}; rm -r .rayherd/lab")

    try:
        eventually(lambda: lab.run("reconcile", expect=None) and len(lab.raylets()) == 2, 200)
    finally:
        shutil.rmtree(cache, ignore_errors=True)
        cache.symlink_to(TOOLS / "runtime-cache")

    assert versions(lab, 1).keys() <= before.keys()


@scenario.step
def cron_stops_nothing_for_a_new_ray_or_a_runtime_that_cannot_be_built(lab):
    raylets = lab.raylets()
    lab.edit(runtime={**RUNTIME, "ray": "2.60.0"})
    assert "rayherd up" in lab.run("reconcile", "--wait", expect=None).text

    lab.edit(runtime={**RUNTIME, "packages": ["no-such-package-anywhere"]})
    eventually(lambda: "cannot be built" in lab.run("reconcile", expect=None).text, timeout=120)

    assert lab.raylets() == raylets
    lab.edit(runtime=RUNTIME)


@scenario.step
def plain_ansible_does_the_same_from_an_export_and_up_adopts_the_result(lab):
    lab.down()
    lab.rack.sh(1, "rm -r .rayherd/lab")
    lab.run("inventory", "--export", "export")
    eject = lab.rack.on_controller(RAYHERD, "playbooks", "eject", "elsewhere/cluster.yaml")
    (lab.rack.home / "elsewhere").mkdir()
    (lab.rack.home / "elsewhere/cluster.yaml").write_text(LOCAL)
    subprocess.run(eject, env=lab.environment(), check=True)
    playbook = [
        RAYHERD.with_name("ansible-playbook"),
        "-i",
        "export",
        "elsewhere/playbooks/site.yml",
    ]

    environment = lab.environment(LANG="C.UTF-8")
    subprocess.run(lab.rack.on_controller(*playbook), env=environment, input=b"", check=True)

    raylets = lab.raylets()
    lab.up()
    assert lab.raylets() == raylets
    assert [node["address"] for node in on_each_node(lab, IMPORTS)] == ADDRESSES


@scenario.step
def a_host_that_does_not_fit_is_named_and_gets_no_ray(lab):
    lab.down()
    uname = lab.rack.host_home(0) / "uname"
    uname.write_text("#!/bin/sh\necho riscv64\n")
    uname.chmod(0o755)
    lab.rack.sh(0, f"mount --bind {uname} /usr/bin/uname", root=True)
    lab.rack.sh(1, "ip link delete ib7", root=True)

    said = lab.up(expect=3).text

    assert "it is riscv64" in said
    assert "no address on the network 10.88.0.0/24. It has: eth0 10.77.0.11" in said
    assert lab.raylets() == {}
    findings = lab.json("doctor", expect=3)["findings"]
    assert {"runtime", "network"} <= {finding["check"] for finding in findings}


@pytest.mark.timeout(1800)
def test_bare_hosts_become_a_secure_cluster(lab, subtests):
    scenario.run(lab, subtests)
