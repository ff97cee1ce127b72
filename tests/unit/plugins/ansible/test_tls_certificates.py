"""The CA and what it issues, checked by OpenSSL in a real handshake."""

import contextlib
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography import x509

from rayherd.api import ClusterSpec
from rayherd.plugins.ansible.features.base import FeatureError
from rayherd.plugins.ansible.features.tls.store import CertificateStore


def store_of(name, section):
    store = CertificateStore(ClusterSpec(name, Path("cluster.yaml"), {}, {}), section)
    store.make_authority()
    return store


def handshake(server_files, client_files, name):
    """Raises SSLError unless each side accepts the other, and the server is `name`."""
    to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()

    def context(protocol, files):
        made = ssl.SSLContext(protocol)
        made.verify_mode, made.verify_flags = ssl.CERT_REQUIRED, ssl.VERIFY_X509_STRICT
        made.load_verify_locations(files[0])
        made.load_cert_chain(*files[1:])
        return made

    client = context(ssl.PROTOCOL_TLS_CLIENT, client_files).wrap_bio(
        to_client, to_server, server_hostname=name
    )
    server = context(ssl.PROTOCOL_TLS_SERVER, server_files).wrap_bio(to_server, to_client, True)
    for side in (client, server) * 2:
        with contextlib.suppress(ssl.SSLWantReadError):
            side.do_handshake()
    assert server.getpeercert()


def test_a_certificate_is_good_for_its_own_addresses_and_cluster_only():
    store = store_of("lab", {})
    head, worker = store.issue("head", ["10.0.0.1", "fd00::1", "head"]), store.issue("w", ["w"])
    stranger = store_of("other", {}).issue("w", ["w"])

    for name in ("10.0.0.1", "fd00::1", "head"):
        handshake(head, worker, name)
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(head, worker, "10.0.0.2")
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(head, (head[0], *stranger[1:]), "head")


def test_nodes_of_two_generations_accept_each_other():
    old, new = store_of("lab", {}), store_of("lab", {"generation": 2})

    handshake(old.issue("head", ["head"]), new.issue("worker", ["worker"]), "head")

    assert old.identity != new.identity


def test_a_node_keeps_its_key_and_nobody_else_can_read_it():
    first = store_of("lab", {}).issue("a", ["a", "10.0.0.1"])[2].read_text()

    store = store_of("lab", {})

    assert store.issue("a", ["10.0.0.1", "a"])[2].read_text() == first
    assert store.issue("b", ["a", "10.0.0.1"])[2].read_text() != first
    assert not any(path.stat().st_mode & 0o077 for path in store.folder.rglob("*.key"))


def test_a_generation_that_has_expired_issues_nothing_and_says_how_to_renew():
    store = store_of("lab", {"generation": 4})
    yesterday = datetime.now(UTC) - timedelta(days=1)
    store.issue("a", ["a"])[0].with_name("expires").write_text(yesterday.isoformat())

    with pytest.raises(FeatureError, match=r"set tls\.generation to 5"):
        store.issue("b", ["b"])


def test_default_certificates_never_expire():
    files = store_of("lab", {}).issue("a", ["a"])[:2]

    ends = [x509.load_pem_x509_certificate(f.read_bytes()).not_valid_after_utc for f in files]

    assert [end.year for end in ends] == [9999, 9999]


def test_the_heads_ca_takes_the_place_of_another_which_is_kept():
    theirs, ours = store_of("other", {}), store_of("lab", {})
    head, earlier = theirs.issue("head", ["head"]), ours.issue("a", ["a"])[0].read_text()

    ours.adopt(*(path.read_text() for path in theirs.generated_files))

    handshake(head, ours.issue("a", ["a"]), "head")
    assert [path.read_text() for path in ours.folder.glob("replaced-*/*.crt")] == [earlier]


def test_a_job_makes_no_ca_in_place_of_one_that_is_lost():
    store = CertificateStore(ClusterSpec("lab", Path("cluster.yaml"), {}, {}), {})

    with pytest.raises(FeatureError, match="`rayherd up` makes a new one"):
        store.issue("w", ["w"])
    assert not store.has_authority
