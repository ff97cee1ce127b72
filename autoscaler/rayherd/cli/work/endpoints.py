"""`endpoints`."""

from __future__ import annotations

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import replace
from importlib import resources

import jinja2

from rayherd.api import routable_address
from rayherd.cli.options import cluster_command, target_of
from rayherd.console.output import complain, print_result, say, table
from rayherd.model.apps import Endpoints
from rayherd.model.machines import host_and_port
from rayherd.model.passes import Policy
from rayherd.operations.exits import Exit, Refused
from rayherd.operations.fleet import Fleet, login
from rayherd.ray_client.dashboard import ODD_REPLY, DashboardError
from rayherd.ray_client.gcs_errors import GcsError
from rayherd.ray_client.serve import Serve
from rayherd.reconciler.accounting import Accounts
from rayherd.reconciler.cluster import Pass

_ADDRESS = re.compile(r"[\w.:-]+", re.ASCII)


def configure_endpoints(parser: ArgumentParser) -> None:
    cluster_command(parser, endpoints)
    parser.add_argument("--for", dest="kind", choices=["haproxy"], help="print a config for it")
    parser.add_argument(
        "--bind",
        type=_bind,
        default="127.0.0.1:8080",
        help="its own address (default: %(default)s)",
    )


def _bind(text: str) -> str:
    if not re.fullmatch(r"[\w.:*\[\]-]*:\d{1,5}", text, re.ASCII):
        raise ArgumentTypeError(f"{text!r} is not ADDRESS:PORT")
    return text


def endpoints(options: Namespace) -> int:
    if options.kind and options.json:
        raise Refused("Choose either --for or --json.")
    with target_of(options).open_to_look() as cluster:
        if not (result := cluster.preview(Policy())).seen.ray:
            Fleet(result).head()
            raise ConnectionError("Ray cannot be seen, so neither can Serve.")
        try:
            found = Serve(Accounts(cluster, result).dashboard()).endpoints()
        except (DashboardError, GcsError, *ODD_REPLY) as error:
            raise ConnectionError(f"Ray's dashboard does not answer ({error}).") from None
    if not found.port:
        raise Refused("Serve does not run on this cluster.")
    if options.kind:
        say(_haproxy(result, found, options.bind))
        return Exit.OK
    names = {node.ray.node_id: node.name for node in result.plan.observed.nodes.values()}
    proxies = [
        {"host": names.get(proxy.node_id, proxy.address), "url": url}
        for proxy in found.proxies
        for url in replace(found, proxies=(proxy,)).urls("")
    ]
    rows = [("HOST", "PROXY"), *((proxy["host"], proxy["url"]) for proxy in proxies)]
    text = f"{table(rows)}\n\n{table([('APPLICATION', 'ROUTE'), *found.routes.items()])}"
    print_result(options.json, {"proxies": proxies, "routes": found.routes}, text)
    return Exit.OK


def _haproxy(result: Pass, found: Endpoints, bind: str) -> str:
    """It names every host that could run a proxy. Its health checks find those that do."""
    if found.is_loopback:
        raise Refused(f"Serve listens only on {found.host}. Change `http_options.host`.")
    state, hosts = result.plan.observed, Fleet(result).hosts()
    addresses = {routable_address(login(host), state.facts(host.name)) for host in hosts}
    addresses |= {proxy.address for proxy in found.proxies}
    if any(offer.hosts is None for offer in result.seen.offers):
        complain("warning: machines that are launched later are not in it. Print it again then.")
    servers = {
        re.sub(r"\W", "_", address): host_and_port(address, found.port)
        for address in sorted(filter(_ADDRESS.fullmatch, addresses))
    }
    template = resources.files(__package__).joinpath("haproxy.cfg.j2").read_text()
    values = {"bind": bind, "servers": servers, "is_https": found.scheme == "https"}
    return str(jinja2.Template(template, trim_blocks=True).render(values))
