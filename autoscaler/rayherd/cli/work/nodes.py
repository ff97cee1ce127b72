"""`get-head-ip`, `get-worker-ips` and `kill-random-node`."""

from __future__ import annotations

import random
from argparse import ArgumentParser, Namespace

from rayherd.cli.options import add_yes, cluster_command, target_of
from rayherd.console.output import ask, complain, print_result
from rayherd.operations.exits import Exit, Refused
from rayherd.operations.fleet import Fleet, find_nodes, login
from rayherd.reconciler.loops import Declined


def configure_get_head_ip(parser: ArgumentParser) -> None:
    cluster_command(parser, get_head_ip)


def configure_get_worker_ips(parser: ArgumentParser) -> None:
    cluster_command(parser, get_worker_ips)


def configure_kill_random_node(parser: ArgumentParser) -> None:
    cluster_command(parser, kill_random_node)
    parser.add_argument(
        "--hard",
        action="store_true",
        help="terminate its machine; on a host that is kept, end Ray with SIGKILL",
    )
    add_yes(parser)


def get_head_ip(options: Namespace) -> int:
    address = find_nodes(target_of(options))[1].head_ip()
    print_result(options.json, {"head_ip": address}, address)
    return Exit.OK


def get_worker_ips(options: Namespace) -> int:
    addresses = find_nodes(target_of(options))[1].worker_ips()
    print_result(options.json, {"worker_ips": addresses}, "\n".join(addresses))
    return Exit.OK


def kill_random_node(options: Namespace) -> int:
    target = target_of(options)
    with target.open_to_change(sets_up=False, read_only=True) as cluster:
        fleet = Fleet.of(cluster)
        running = [worker for worker in fleet.all_workers() if worker in fleet.serving]
        if not running:
            raise Refused(f"{fleet.name} has no running worker.")
        victim = random.choice(running)
        if not (options.yes or ask(f"Kill {victim.name}, and any work on it?")):
            raise Declined
        traits = cluster.plugins.traits_of(victim.provider)
        if options.hard and not traits.reuses_hosts:
            # Behind the state's back, so that the next pass meets it as it would a real loss.
            with target.open(sets_up=False) as writable:
                writable.plugins.ask_provider(lambda p: p.terminate([victim.id]), victim.provider)
        elif traits.starts_ray or not cluster.plugins.installer.manages_hosts:
            raise Refused("This cluster's nodes start Ray themselves. Use --hard.")
        elif not cluster.plugins.ask_installer(lambda i: i.kill_ray(victim, options.hard)):
            complain(f"Ray was not seen to end on {login(victim).name}.")
            return Exit.PARTIAL
    ip = fleet.address(victim)
    print_result(options.json, {"host": victim.name, "ip": ip}, f"Killed node with IP {ip}")
    return Exit.OK
