"""A cluster's CA and the certificates that it has issued, as files on the controller.

The certificates of one generation all expire at the same moment, whenever their node joined, so
that there is one date to warn of and one rollout to renew them.
"""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rayherd.api import (
    BadFile,
    ClusterSpec,
    data_directory,
    file_name,
    make_private_dir,
    read_text,
    write_private,
)
from rayherd.plugins.ansible.features.base import FeatureError

if TYPE_CHECKING:
    from rayherd.plugins.ansible.features.tls.certificates import Authority, KeyPair

_OLD_DEFAULT_DAYS = 365


class CertificateStore:
    """`cryptography` is loaded only to make something, so a pass that finds it all does without."""

    def __init__(self, spec: ClusterSpec, section: Mapping[str, Any]) -> None:
        self._cluster_name = spec.name
        self.folder = data_directory(spec.name) / "tls"
        self._is_operators = "ca_certificate" in section
        # The CA of rayherd 0.1 expires, so a cluster that starts from nothing gets another.
        stem = self.folder / ("ca" if spec.old_defaults else "authority")
        self._ca_certificate = Path(section.get("ca_certificate", f"{stem}.crt"))
        self._ca_key = Path(section.get("ca_key", f"{stem}.key"))
        #: 0 for as long as the CA lasts.
        self._days: int = section.get("days", _OLD_DEFAULT_DAYS if spec.old_defaults else 0)
        self.generation: int = section.get("generation", 1)

    @property
    def has_authority(self) -> bool:
        return self._ca_certificate.exists()

    def make_authority(self) -> None:
        if self._is_operators or self.has_authority:
            return
        from rayherd.plugins.ansible.features.tls.certificates import new_authority

        with self._lock():
            if not self.has_authority:
                made = new_authority(self._cluster_name)
                write_private(self._ca_key, made.key)
                write_private(self._ca_certificate, made.certificate)

    @property
    def generated_files(self) -> tuple[Path, Path] | None:
        """The CA's certificate and key, unless they are the operator's."""
        return None if self._is_operators else (self._ca_certificate, self._ca_key)

    def adopt(self, certificate: str, key: str) -> None:
        """Use the CA that the head holds. Any other is kept under its id."""
        with self._lock():
            if self.has_authority:
                kept = make_private_dir(self.folder / f"replaced-{self.authority_id}")
                for path in filter(Path.exists, (self._ca_key, self._ca_certificate)):
                    shutil.copy(path, kept)
            write_private(self._ca_key, key)
            write_private(self._ca_certificate, certificate)
        vars(self).pop("_authority", None)

    def discard(self) -> None:
        for path in (self._ca_certificate, self._ca_key):
            path.unlink(missing_ok=True)
        for folder in self.folder.glob("generation-*"):
            shutil.rmtree(folder)

    def delegate(self, name: str) -> tuple[str, KeyPair]:
        """The CA's certificate, and a new CA below it."""
        self._require_authority()
        return self._authority.certificates, self._authority.delegate(name)

    @property
    def authority_id(self) -> str:
        return _hash(_read(self._ca_certificate).split())

    @property
    def identity(self) -> str:
        """It changes exactly when the nodes need other certificates."""
        return f"{self.generation}-{self._days}d-{self.authority_id}"

    @property
    def expires(self) -> datetime | None:
        """None until this generation has issued a certificate."""
        if not self.has_authority or not (path := self._generation_folder / "expires").exists():
            return None
        try:
            return datetime.fromisoformat(_read(path).strip())
        except ValueError as error:
            raise FeatureError(f"{path} does not hold a date. Remove it.") from error

    def issue(self, name: str, addresses: Iterable[str]) -> tuple[Path, Path, Path]:
        """The files of the CA's certificate, and of a certificate and key for these addresses."""
        self._require_authority()
        names = sorted(set(addresses))
        stem = f"{file_name(name)}-{_hash(names)}"
        folder = self._generation_folder
        trusted, certificate, key = (
            folder / "ca.crt",
            folder / f"{stem}.crt",
            folder / f"{stem}.key",
        )
        if not certificate.exists():
            with self._lock():
                if not certificate.exists():
                    made = self._authority.issue(name, names, self._begin_generation())
                    write_private(trusted, self._authority.certificates)
                    write_private(key, made.key)
                    write_private(certificate, made.certificate)
        return trusted, certificate, key

    def _require_authority(self) -> None:
        if not (self._is_operators or self.has_authority):
            raise FeatureError(
                "Neither this controller nor the head has the cluster's CA. `rayherd up` makes "
                "a new one, and restarts every node."
            )

    def _begin_generation(self) -> datetime:
        now = datetime.now(UTC).replace(microsecond=0)
        limits = [self._authority.expires, *[now + timedelta(days=self._days)] * bool(self._days)]
        expires = self.expires or min(limits)
        if expires <= now:
            raise FeatureError(f"The TLS certificates expired on {expires:%Y-%m-%d}. {self.remedy}")
        write_private(self._generation_folder / "expires", expires.isoformat())
        return expires

    @property
    def remedy(self) -> str:
        if self.expires is None or self.expires >= self._authority.expires:
            replace = "Give a new CA" if self._is_operators else f"Remove {self.folder}"
            return f"So does the CA. {replace} and run `rayherd up`, which restarts every node."
        return f"To renew them, set tls.generation to {self.generation + 1} and run `rayherd up`."

    @cached_property
    def _authority(self) -> Authority:
        from rayherd.plugins.ansible.features.tls.certificates import Authority, BadAuthority

        try:
            return Authority(_read(self._ca_certificate), _read(self._ca_key))
        except BadAuthority as error:
            path = self._ca_key if error.part == "ca_key" else self._ca_certificate
            raise FeatureError(f"{path} {error}") from error

    @property
    def _generation_folder(self) -> Path:
        return self.folder / f"generation-{self.identity}"

    def _lock(self) -> AbstractContextManager[object]:
        from filelock import FileLock

        return FileLock(make_private_dir(self.folder) / "lock")


def _read(path: Path) -> str:
    try:
        return read_text(path)
    except BadFile as error:
        raise FeatureError(f"{path} {error}") from error


def _hash(texts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:12]
