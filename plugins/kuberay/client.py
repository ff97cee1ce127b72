"""Requests to the Kubernetes API server, with failures as rayherd's errors."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from rayherd.api import Misconfigured, ProviderError, Throttled, Unavailable, install_command

Json = dict[str, Any]

PAGE_SIZE = 500
REPLY_TIMEOUT_S = 30
OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Conflict(Throttled):
    """The object changed after it was read, so the patch was not applied."""


class Client:
    """Uses the `kubernetes` package for credentials and TLS only.

    Its generated methods differ between releases in which kind of patch they send.
    """

    def __init__(self, section: Mapping[str, Any], connect_timeout: float) -> None:
        try:
            import urllib3
            from kubernetes.client import Configuration, rest
        except ImportError as error:
            raise Misconfigured(
                f"the kuberay provider needs a package. Run: {install_command('kubernetes')}"
            ) from error
        self._settings = Configuration()
        try:
            usual_namespace = _log_in(section, self._settings)
            self._pool = rest.RESTClientObject(self._settings).pool_manager
        except Exception as error:  # YAML, file, exec plugin and the package's own errors
            raise Misconfigured(
                f"no usable Kubernetes credentials: {error} "
                "Check provider.kubeconfig and provider.context."
            ) from error
        self.namespace: str = section.get("namespace") or usual_namespace
        self._timeout = urllib3.Timeout(connect=connect_timeout, read=REPLY_TIMEOUT_S)

    def get(self, path: str) -> Json:
        return self.request("GET", path)

    def items(self, path: str, selector: str) -> list[Json]:
        """Every page of a list. The pages are of one moment."""
        found: list[Json] = []
        query = {"labelSelector": selector, "limit": PAGE_SIZE}
        while True:
            page = self.get(f"{path}?{urlencode(query)}")
            found += page["items"]
            if not page["metadata"].get("continue"):
                return found
            query["continue"] = page["metadata"]["continue"]

    def patch(self, path: str, operations: list[Json]) -> Json:
        return self.request("PATCH", path, operations, "application/json-patch+json")

    def request(
        self, method: str, path: str, body: object = None, content_type: str = "application/json"
    ) -> Json:
        from urllib3.exceptions import HTTPError

        headers = {"Accept": "application/json", "Content-Type": content_type}
        headers["User-Agent"] = "rayherd"
        # Asked for each time, since this is what renews a token.
        for credential in self._settings.auth_settings().values():
            if credential["value"]:
                headers[credential["key"]] = credential["value"]
        server = self._settings.host.rstrip("/")
        try:
            response = self._pool.request(
                method,
                server + path,
                body=None if body is None else json.dumps(body),
                headers=headers,
                timeout=self._timeout,
                retries=False,
            )
        except HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise Misconfigured(
                    f"{server} is not trusted: {error}. Check the kubeconfig's "
                    "certificate-authority."
                ) from error
            raise Unavailable(f"Kubernetes at {server} did not answer: {error}") from error
        if response.status >= 300:
            raise _refusal(response.status, response.data, path)
        reply: Json = json.loads(response.data)
        return reply

    def close(self) -> None:
        self._pool.clear()


def _log_in(section: Mapping[str, Any], settings: Any) -> str:
    """Fill in the server and credentials, and return the namespace that goes with them."""
    from kubernetes import config

    file = section.get("kubeconfig") or os.environ.get("KUBECONFIG")
    chosen = section.get("context")
    if not file and not chosen and "KUBERNETES_SERVICE_HOST" in os.environ:
        config.load_incluster_config(client_configuration=settings)
        return OWN_NAMESPACE.read_text().strip()
    file = file or "~/.kube/config"
    merged = config.kube_config.KubeConfigMerger(file).config
    if merged is None:
        raise FileNotFoundError(f"{file} does not exist.")
    loader = config.kube_config.KubeConfigLoader(merged, chosen, config_base_path=None)
    loader.load_and_set(settings)
    return str(loader.current_context["context"].get("namespace", "default"))


def _refusal(status: int, body: bytes, path: str) -> ProviderError:
    try:
        message = json.loads(body)["message"]
    except (ValueError, KeyError, TypeError):
        message = body[:200].decode(errors="replace").strip()
    text = f"Kubernetes answered {status} for {path.partition('?')[0]}: {message}"
    if status == 409:
        return Conflict(text)
    if status == 429:
        return Throttled(text)
    # 410: the list outlived its paging token.
    if status >= 500 or status in (408, 410):
        return Unavailable(text)
    fix = {
        401: "Renew the credentials in the kubeconfig.",
        403: "Grant get and patch on rayclusters.ray.io, and list on pods.",
        404: "Check provider.namespace and provider.ray_cluster, and that KubeRay is installed.",
    }
    return Misconfigured(f"{text}. {fix.get(status, '')}".strip())
