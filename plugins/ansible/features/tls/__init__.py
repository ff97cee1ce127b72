"""`tls:`, which encrypts Ray's gRPC traffic and admits only holders of the CA's certificates."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, ClassVar

from rayherd.api import (
    FORWARDER_ADDRESS,
    BadFile,
    ClusterSpec,
    Draft,
    HostFacts,
    Instance,
    NodeType,
    Notice,
    Severity,
    TlsCredentials,
    join_file,
    read_text,
    setting,
)
from rayherd.plugins.ansible.features.base import Feature, FeatureError, Need
from rayherd.plugins.ansible.features.tls.store import CertificateStore

_WARN_BEFORE = timedelta(days=30)
_AUTHORITY_KEYS = ("ca_certificate", "ca_key")
_AUTHORITY_FILES = ("authority.crt", "authority.key", "authority.id")
#: Ray's processes on one node reach each other at these too.
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Tls(Feature):
    role, is_default, has_join_prelude = "tls", True, True
    files = credentials = ("tls", "env.d/tls.sh", *_AUTHORITY_FILES)
    cluster_schema: ClassVar[Mapping[str, Any]] = {
        "tls": setting(
            ["boolean", "dict"],
            "Encrypt Ray's traffic: `true`, which is the default, `false`, or these keys.",
            schema={
                "ca_certificate": setting(
                    "string", "Your own CA's certificate, then its issuers'. Default: a new CA."
                ),
                "ca_key": setting("string", "That CA's key. It never leaves the controller."),
                "days": setting(
                    "integer",
                    "How long certificates last. Default: as long as the CA; ours never expires.",
                    min=1,
                    max=3650,
                ),
                "generation": setting(
                    "integer", "Raise it to renew every certificate. Default 1.", min=1
                ),
            },
        )
    }

    @classmethod
    def prepare(cls, draft: Draft) -> None:
        section = draft.config.get("tls", False)
        if section is False:
            _check_that_a_token_closes_it(draft)
            return
        section = draft.config["tls"] = {} if section is True else section
        for name in draft.config.get("environment", {}).get("variables", {}):
            if name == "RAY_USE_TLS" or name.startswith("RAY_TLS_"):
                draft.error(("environment", "variables", name), "is set by `tls`. Remove one.")
        given = [name for name in _AUTHORITY_KEYS if name in section]
        for name in given:
            section[name] = str(draft.local_path(section[name]))
        if len(given) == 1:
            draft.error(("tls", given[0]), "needs both ca_certificate and ca_key.")
        elif given and draft.has_join_scripts:
            draft.error(
                ("tls", "ca_key"),
                "cannot be used with machines that start Ray themselves: each would need a key "
                "that signs in your CA's name. Leave the CA out, and rayherd makes one.",
            )
        elif given and draft.check_files and draft.sets_up:
            _check_authority(draft, section)

    def inputs(self, node_type: NodeType) -> object:
        if not self._store:
            return None
        if self.context.starting and not self.context.read_only:
            self.make_credentials()
        return self._store.identity if self._store.has_authority else "a new CA"

    def make_credentials(self) -> None:
        if self._store:
            self._store.make_authority()

    def discard_credentials(self) -> None:
        if self._store and self._store.generated_files:
            self._store.discard()

    def shared_inputs(self) -> object:
        return self._store and ["tls", self._authority_id]

    def follow_head(self, head: HostFacts, read: Callable[[str], str]) -> bool:
        held = head.details.get("tls_authority_held", self._authority_id)
        if not self._store or not self._store.generated_files or held == self._authority_id:
            return False
        certificate, key = read("authority.crt"), read("authority.key")
        if certificate and key:
            self._store.adopt(certificate, key)
        return bool(certificate and key)

    def join_prelude(self, node_type: NodeType) -> str:
        if not self._store or self.spec.old_defaults:
            return ""
        trusted, signer = self._store.delegate(f"{self.spec.name} {node_type.name}")
        signing = shlex.join(["sign_own_certificate", trusted, signer.certificate, signer.key])
        variables = {"tls_authority_id": self._authority_id, "tls_expires": ""}
        return f"{signing}\n{join_file(self.spec, 'env.d/tls.sh', 'tls', 'tls.sh.j2', **variables)}"

    def variables(self, instance: Instance, need: Need) -> dict[str, Any]:
        if not self._store or not instance.host:
            return {}
        known = (instance.host.address, instance.host.internal_address, *_LOOPBACK)
        names = [name for name in known if re.fullmatch(r"[\w.:-]+", name, re.ASCII)]
        names += [FORWARDER_ADDRESS] if instance.is_head and self.spec.standby_heads else []
        files = self._store.issue(
            instance.name, [*names, *(need.facts.addresses if need.facts else ())]
        )
        generated = self._store.generated_files
        assert self._store.expires
        return {
            "tls_ca_certificate": str(files[0]),
            "tls_certificate": str(files[1]),
            "tls_key": str(files[2]),
            "tls_authority_id": self._authority_id,
            "tls_expires": int(self._store.expires.timestamp()),
            **({"tls_authority_key": str(generated[1])} if generated and instance.is_head else {}),
        }

    def unused_files(self, instance: Instance, variables: Mapping[str, Any]) -> Sequence[str]:
        if not variables:
            return self.files
        return () if "tls_authority_key" in variables else _AUTHORITY_FILES

    def facts_script(self, instance: Instance) -> str:
        return "report_tls"

    def gcs_credentials(self) -> TlsCredentials | None:
        try:
            if not self._store or not self._store.has_authority:
                return None
            files = self._store.issue("rayherd controller", ["rayherd-controller"])
        except FeatureError:
            return None  # `down` must work without the CA, and `notices` tells of an expiry.
        authority, certificate, key = (path.read_bytes() for path in files)
        return TlsCredentials(authority, certificate, key, server_name="localhost")

    def notices(self, head: HostFacts | None) -> Sequence[Notice]:
        if not self._store:
            return ()
        seen = head.details if head else {}
        if seen.get("tls_authority", self._authority_id) != self._authority_id:
            message = (
                "The head's certificate is from another CA than this controller's. Restore the "
                f"one in {self._store.folder}, or run `rayherd up`, which restarts every node."
            )
            return [Notice(Severity.WARNING, "tls_authority", message)]
        now, expires = datetime.now(UTC), self._store.expires
        if expires and expires - now < _WARN_BEFORE:
            return [_expiry("The nodes' TLS certificates", expires, self._store.remedy)]
        # Only `up` restarts a head, so it may still have the last generation's certificate.
        seconds = seen.get("tls_expires", "")
        on_head = seconds.isdecimal() and datetime.fromtimestamp(int(seconds), UTC)
        if on_head and on_head - now < _WARN_BEFORE:
            return [_expiry("The head's TLS certificates", on_head, "`rayherd up` renews them.")]
        return ()

    @property
    def is_on(self) -> bool:
        return self._store is not None

    @property
    def _authority_id(self) -> str:
        return self._store.authority_id if self._store and self._store.has_authority else ""

    @cached_property
    def _store(self) -> CertificateStore | None:
        section = self.spec.config.get("tls", {} if _is_on_by_default(self.spec) else False)
        return None if section is False else CertificateStore(self.spec, section)


def _is_on_by_default(spec: ClusterSpec) -> bool:
    """Not if some node could get no certificate from us, or if the operator sets TLS up."""
    texts = [*spec.environment.variables, *(secret.name for secret in spec.environment.secrets)]
    texts += [command for each in spec.node_types.values() for command in each.start_commands]
    is_operators = any("RAY_USE_TLS" in text for text in texts)
    return spec.starts_head and spec.starts_workers and not (spec.old_defaults or is_operators)


def _check_that_a_token_closes_it(draft: Draft) -> None:
    config = draft.config
    version = [int(n) for n in re.findall(r"\d+", config.get("runtime", {}).get("ray", ""))]
    is_wanted_open = config.get("auth_mode") == "disabled"
    has_own = "RAY_USE_TLS" in config.get("environment", {}).get("variables", {})
    if "tls" in config and version and version < [2, 52] and not (is_wanted_open or has_own):
        draft.error(
            ("tls",),
            "is off, and Ray before 2.52 has no token, so the cluster would be open to anyone. "
            "Leave `tls` on, use a later Ray, or set auth_mode: disabled.",
        )


def _expiry(subject: str, expires: datetime, remedy: str) -> Notice:
    has_expired = expires <= datetime.now(UTC)
    severity, verb = (Severity.ERROR, "expired") if has_expired else (Severity.WARNING, "expire")
    return Notice(severity, "tls_expiry", f"{subject} {verb} on {expires:%Y-%m-%d}. {remedy}")


def _check_authority(draft: Draft, section: Mapping[str, str]) -> None:
    from rayherd.plugins.ansible.features.tls.certificates import Authority, BadAuthority

    texts = []
    for name in _AUTHORITY_KEYS:
        try:
            texts.append(read_text(draft.local_path(section[name])))
        except BadFile as error:
            draft.error(("tls", name), f"{section[name]} {error}")
    try:
        if len(texts) == 2 and (expires := Authority(*texts).expires) <= datetime.now(UTC):
            draft.error(("tls", "ca_certificate"), f"expired on {expires:%Y-%m-%d}.")
    except BadAuthority as error:
        draft.error(("tls", error.part), f"{section[error.part]} {error}")
