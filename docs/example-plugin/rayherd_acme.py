"""A rayherd provider for Acme, an imaginary cloud with three calls.

GET    /machines       lists all machines, each as {"id", "address", "tags"}
POST   /machines       starts {"count", "size", "tags"}; 409 if that size is sold out
DELETE /machines/<id>  ends one; 404 if it is gone
"""

import json
from typing import ClassVar

from rayherd.api import Instance, Misconfigured, NoCapacity, Provider, Throttled, hookimpl, setting

REFUSALS = {400: Misconfigured, 401: Misconfigured, 409: NoCapacity, 429: Throttled}


class Acme(Provider):
    type = "acme"
    api_version = 1
    schema: ClassVar = {
        "url": setting("string", "Where Acme's API is.", required=True),
    }

    def instances(self):
        return [self._instance(machine) for machine in self._machines()]

    def launch(self, request):
        # The token is kept as a tag, so that a repeated request finds what the first one started.
        machines = [m for m in self._machines() if m["tags"]["token"] == request.token]
        if not machines:
            tags = {
                "cluster": self.spec.name,
                "node_type": request.node_type,
                "is_head": request.is_head,
                "token": request.token,
                "launch_hash": request.launch_hash,
            }
            size = self.spec.node_types[request.node_type].node_config.get("size", "small")
            machines = self._call("POST", "", {"count": request.count, "size": size, "tags": tags})
        return [self._instance(machine) for machine in machines]

    def terminate(self, instance_ids):
        for machine in self._machines():
            if machine["id"] in instance_ids:
                self._call("DELETE", f"/{machine['id']}")

    def _machines(self):
        return [m for m in self._call("GET") if m["tags"].get("cluster") == self.spec.name]

    def _instance(self, machine):
        name, address, tags = machine["id"], machine["address"], machine["tags"]
        # Addresses pass from machine to machine, so host keys are filed by id.
        alias = ("-o", f"HostKeyAlias={name}")
        return Instance(
            name,
            tags["node_type"],
            tags["is_head"],
            host=self.spec.auth.host(name, address, address, alias) if address else None,
            launch_hash=tags["launch_hash"],
        )

    def _call(self, method, path="", body=None):
        # Every command loads this module, so an SDK is imported where it is used.
        from urllib.error import HTTPError
        from urllib.request import Request, urlopen

        url = f"{self.spec.provider['url']}/machines{path}"
        data = json.dumps(body).encode() if body else None
        request = Request(url, data, {"Content-Type": "application/json"}, method=method)
        try:
            with urlopen(request, timeout=self.spec.timeouts.connect) as reply:
                return json.load(reply)
        except HTTPError as error:
            if (method, error.code) == ("DELETE", 404):
                return None
            if error.code in REFUSALS:
                raise REFUSALS[error.code](f"{method} {url}: {error.read().decode()}") from error
            raise  # Like any other error, it means that the outcome is unknown.


@hookimpl
def rayherd_providers():
    return [Acme]
