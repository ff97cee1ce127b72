"""One whole `rayherd reconcile`, start-up included, on large simulated clusters and large mounts.

In the large clusters, a stand-in GCS lists the nodes, all busy, and 100,000 pending requests in 50
shapes. The mounts are on a real head, beside another that the last release has started.
"""

import argparse
import contextlib
import io
import os
import random
import subprocess
import time
from ipaddress import ip_address

from benchmarks import stand_in_gcs
from benchmarks.harness import RELEASED, give_token, in_turns, median, show, stock_lab
from benchmarks.launch import idle_reconcile
from benchmarks.stand_in_gcs import SESSION
from rayherd.model.machines import LaunchRequest
from rayherd.model.node import Allocation, Installation, Membership, Node
from rayherd.model.phases import Phase
from rayherd.model.state import ClusterRecord, ClusterState, Intent, Scope
from rayherd.ray_client.gcs_messages import message
from rayherd.reconciler.cluster import Cluster
from tests.rack.lab import Lab
from tests.rack.rack import Rack

BUSY = 1


def pretend_to_be_up(lab, size):
    """Write the state of a running cluster, and return what its GCS would answer."""
    # No such addresses exist on the rack, and a pass that changes nothing contacts none.
    workers = [str(ip_address("10.78.0.1") + number) for number in range(size - 1)]
    lab.config["provider"]["worker_ips"] = workers
    lab.edit(tls=False)
    os.environ["XDG_STATE_HOME"] = str(lab.state_home)
    draw, now, reply = random.Random(0), time.time(), message("StateReply")()
    with Cluster(lab.file) as cluster:
        provider, nodes = cluster.plugins.provider, {}
        for name in list(cluster.spec.node_types)[:size]:
            stamp = cluster.plugins.installer.fingerprints(name)
            for instance in provider.launch(LaunchRequest(name, name, size)):
                node_id = draw.randbytes(28)
                nodes[instance.id] = Node(
                    instance.id,
                    name,
                    instance.is_head,
                    Phase.RUNNING,
                    now,
                    "",
                    instance=instance,
                    allocation=Allocation(listed=True),
                    install=Installation(stamp, may_run=True),
                    ray=Membership(node_id.hex()),
                )
                total = {
                    "CPU": 64,
                    "memory": draw.uniform(2e11, 2.1e11),
                    "object_store_memory": 8e10,
                }
                total[f"node:{instance.name}"] = 1
                total |= {"node:__internal_head__": 1} if instance.is_head else {}
                reply.state.nodes.add(
                    node_id=node_id,
                    instance_id=instance.id,
                    node_type=name,
                    address=instance.name,
                    status=BUSY,
                    total=total,
                    available=total | {"CPU": draw.randrange(8)},
                    labels={"ray.io/node-id": node_id.hex(), "ray.io/node-group": name},
                )
        record = ClusterRecord(
            Intent(Scope.FULL, now), str(lab.file), SESSION, has_current_defaults=True
        )
        cluster.store.commit(ClusterState(), ClusterState(record, nodes))
    reply.state.session = SESSION
    for shape in range(50):
        resources = {"CPU": 1 + shape % 10, "memory": (1 + shape // 10) * 1e9}
        reply.state.requests.add(request={"resources": resources}, count=2000)
    return reply.SerializeToString()


def many_nodes(size, rounds):
    with Rack(1) as rack:
        lab = Lab(rack)
        give_token(lab)
        (rack.folder / "state").write_bytes(pretend_to_be_up(lab, size))
        stand_in = ["nsenter", f"--net=/run/netns/{rack.namespace(0)}", *stand_in_gcs.COMMAND]
        stand_in += ["--state", rack.folder / "state"]
        with subprocess.Popen(stand_in, stdout=subprocess.PIPE) as gcs:
            try:
                gcs.stdout.readline()
                runs = [idle_reconcile(lab) for _ in range(2 + rounds)][2:]
            finally:
                gcs.kill()
    seconds, megabytes = zip(*runs, strict=True)
    show({"case": "nodes", "nodes": size, "seconds": median(seconds), "mb": round(max(megabytes))})


def no_files(lab):
    (lab.folder / "app").mkdir()


def many_files(lab):
    for number in range(10_000):
        lab.write(f"app/{number % 100}/{number}.txt", str(number))


def one_large_file(lab):
    """The host has it already, as copying it would show nothing here."""
    made = "mkdir app && truncate -s 2G app/large && touch -d @1000000000 app/large"
    subprocess.run(made, shell=True, cwd=lab.folder, check=True)
    lab.rack.sh(0, made)


def with_a_mount(name, rounds, fill):
    with Rack(1, "full") as ours, Rack(1, "full") as theirs:
        labs = {"rayherd": stock_lab(ours), "release": stock_lab(theirs)}
        labs["release"].command = RELEASED
        for lab in labs.values():
            fill(lab)
            lab.edit(file_mounts={"~/app": "app"}, soak_seconds=1)
            with contextlib.redirect_stdout(io.StringIO()):
                lab.up()
            idle_reconcile(lab)
        show({"case": name, **in_turns(labs, rounds, lambda way: idle_reconcile(labs[way])[0])})


def measure(rounds, sizes):
    with_a_mount("an empty mount", 3 * rounds, no_files)
    with_a_mount("a mount of 10,000 files", 3 * rounds, many_files)
    with_a_mount("a mount of 2 GB", 3 * rounds, one_large_file)
    for size in sizes:
        many_nodes(size, rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--sizes", type=int, nargs="+", default=(1000, 2500, 5000, 10_000))
    measure(**vars(parser.parse_args()))
