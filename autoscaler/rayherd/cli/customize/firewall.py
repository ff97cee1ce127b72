"""`firewall`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from ipaddress import IPv4Network, IPv6Network, collapse_addresses, ip_network

from rayherd.cli.options import cluster_command, target_of
from rayherd.console.output import complain, print_problems, say
from rayherd.model.apps import shared_options
from rayherd.model.spec import ClusterSpec
from rayherd.operations.exits import Exit, Refused
from rayherd.reconciler.cluster import Cluster

Subnet = IPv4Network | IPv6Network
#: The first and the last port.
PortRange = tuple[int, int]
_SERVE_PROXY = {"http_options.port": 8000, "grpc_options.port": 9000}
#: With RAY_SERVE_ENABLE_HA_PROXY: its statistics and metrics, and each replica's HTTP and gRPC.
_SERVE_HAPROXY = ((8404, 8404), (9101, 9101), (30000, 31000), (31500, 32500))


def nftables(source: Subnet, ports: Sequence[PortRange]) -> Iterator[str]:
    # Into the chain that drops: what one table accepts, another may still drop.
    family, listed = "ip" if source.version == 4 else "ip6", ", ".join(_texts(ports, "-"))
    rule = f"{family} saddr {source} tcp dport {{ {listed} }} accept"
    yield f"nft insert rule inet filter input '{rule}'"


def ufw(source: Subnet, ports: Sequence[PortRange]) -> Iterator[str]:
    yield f"ufw allow proto tcp from {source} to any port {','.join(_texts(ports, ':'))}"


def firewalld(source: Subnet, ports: Sequence[PortRange]) -> Iterator[str]:
    for text in _texts(ports, "-"):
        rule = f"rule family=ipv{source.version} source address={source} port port={text}"
        yield f"firewall-cmd --permanent --add-rich-rule='{rule} protocol=tcp accept'"


_FIREWALLS = {"nftables": nftables, "ufw": ufw, "firewalld": firewalld}


def configure_firewall(parser: ArgumentParser) -> None:
    cluster_command(parser, firewall, reports=False)
    parser.add_argument("--for", dest="kind", choices=_FIREWALLS, help="default: all three")
    parser.add_argument("--serve", action="store_true", help="also the ports of Ray Serve")
    parser.add_argument(
        "--from",
        dest="sources",
        action="append",
        default=[],
        metavar="SUBNET",
        help="who may connect; repeatable (default: `network`, or else the listed hosts)",
    )


def firewall(options: Namespace) -> int:
    with target_of(options).open_to_look() as cluster:
        print_problems(cluster.problems)
        if "ports" not in cluster.spec.config:
            raise Refused("Ray picks ports at random. Add `ports: fixed` to the cluster file.")
        sources = _subnets(options.sources or _networks(cluster.spec) or _addresses(cluster))
        ports = _ports(cluster.spec, options.serve)
        if not options.serve and any(app.serve for app in cluster.spec.apps.values()):
            complain("Serve's ports are not among these. --serve adds them.")
    for kind in [options.kind] if options.kind else _FIREWALLS:
        say(f"# {kind}: run as root on every host.")
        for source in sources:
            say("\n".join(_FIREWALLS[kind](source, ports)))
        if kind == "firewalld":
            say("firewall-cmd --reload")
    return Exit.OK


def _ports(spec: ClusterSpec, with_serve: bool) -> list[PortRange]:
    """Those of the plan and the GCS's, with neighbours joined."""
    plan = dict(spec.config["ports"])
    workers = (plan.pop("min_worker"), plan.pop("max_worker"))
    joined: list[PortRange] = []
    ranges = [workers, *((port, port) for port in (spec.gcs_port, *plan.values()))]
    ranges += [spec.standby_ports] if spec.standby_heads else []
    given = {k: v for app in spec.apps.values() for k, v in shared_options(app.serve).items()}
    proxies = (given.get(option, port) for option, port in _SERVE_PROXY.items())
    ranges += [*((port, port) for port in proxies), *_SERVE_HAPROXY] if with_serve else []
    for first, last in sorted(ranges):
        if joined and first <= joined[-1][1] + 1:
            joined[-1] = (joined[-1][0], max(last, joined[-1][1]))
        else:
            joined.append((first, last))
    return joined


def _texts(ports: Sequence[PortRange], dash: str) -> list[str]:
    return [str(first) if first == last else f"{first}{dash}{last}" for first, last in ports]


def _networks(spec: ClusterSpec) -> list[str]:
    sections = (spec.config, *spec.config["available_node_types"].values())
    return [section["network"].strip() for section in sections if "network" in section]


def _addresses(cluster: Cluster) -> list[str]:
    offers = cluster.plugins.ask_provider(lambda provider: list(provider.offers()))
    if not offers or any(offer.hosts is None for offer in offers):
        raise Refused("The hosts' addresses are not known ahead. Give their subnet with --from.")
    return [host.internal_address or host.address for o in offers for host in o.hosts or ()]


def _subnets(texts: Sequence[str]) -> list[Subnet]:
    subnets = []
    for text in texts:
        try:
            # Python takes any text after a % as an IPv6 zone, and would print it again.
            subnets.append(ip_network(text.replace("%", "?"), strict=False))
        except ValueError:
            raise Refused(f"{text!r} is no address. Give the hosts' subnet with --from.") from None
    return [
        *collapse_addresses(subnet for subnet in subnets if isinstance(subnet, IPv4Network)),
        *collapse_addresses(subnet for subnet in subnets if isinstance(subnet, IPv6Network)),
    ]
