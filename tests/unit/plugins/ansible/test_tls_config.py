"""`tls:`: the operator's own CA, what restarts a node, and the warning of an expiry."""

import subprocess
import time
from pathlib import Path

import pytest

from rayherd.api import HostFacts
from rayherd.plugins.ansible.features.base import Need
from rayherd.plugins.ansible.features.tls import Tls
from tests.unit.config.inputs import write
from tests.unit.plugins.ansible.inputs import installer, problem, stamp
from tests.unit.plugins.ansible.test_tls_certificates import handshake

OWN = "tls: {ca_certificate: ca.pem, ca_key: ca.key}"


def openssl_ca(name="ca", *options, key="rsa:2048"):
    files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
    command = ["openssl", "req", "-x509", "-newkey", key, "-days", "100", *files]
    usage = ["-addext", "keyUsage=critical,keyCertSign"]
    subprocess.run([*command, *usage, *(options or ["-nodes"])], check=True, capture_output=True)


def head_files(made):
    [head] = [i for i in made.spec.prepared.instances.values() if i.is_head]
    (tls := Tls(made.context)).make_credentials()
    variables = tls.variables(head, Need(HostFacts(addresses=("10.0.0.1",)), (), None, None))
    return [Path(variables[f"tls_{name}"]) for name in ("ca_certificate", "certificate", "key")]


def test_the_operators_intermediate_ca_signs_and_its_key_is_not_passed_on():
    openssl_ca("root")
    openssl_ca("ca", "-nodes", "-CA", "root.pem", "-CAkey", "root.key")
    assert "lacks its root" in problem(OWN)
    everything = "".join(Path(name).read_text() for name in ("ca.pem", "ca.key", "root.pem"))
    write("ca.pem", b"\xef\xbb\xbf" + everything.replace("\n", "\r\n").encode())

    files = head_files(installer(OWN))

    handshake(files, (Path("root.pem"), *files[1:]), "10.0.0.1")
    assert "PRIVATE" not in files[0].read_text() + files[1].read_text()


@pytest.mark.parametrize(
    ("make", "key", "cause"),
    [
        (lambda: Path("ca.key").unlink(), "ca_key", "cannot be read"),
        (lambda: write("ca.pem", "text"), "ca_certificate", "is not a certificate"),
        (lambda: openssl_ca("ca", "-passout", "pass:secret"), "ca_key", "has a passphrase"),
        (lambda: openssl_ca(key="ed25519"), "ca_key", "neither an RSA nor an ECDSA key"),
        (lambda: openssl_ca("b") or Path("b.key").replace("ca.key"), "ca_key", "is not the key of"),
    ],
)
def test_an_unusable_ca_is_refused(make, key, cause):
    openssl_ca()
    make()

    assert problem(OWN).startswith(f"2: tls.{key}: ")
    assert cause in problem(OWN)


def test_a_renewal_restarts_nodes_but_runs_no_setup():
    texts = ("tls: false", "tls: true", "tls: {generation: 2}")
    stamps = [stamp(f"setup_commands: [make]\n{text}") for text in texts]

    assert len({s.start for s in stamps}) == 3 and len({s.setup for s in stamps}) == 1


def test_writing_a_default_out_restarts_nothing():
    assert stamp("") == stamp("tls: true") == stamp("tls: {generation: 1}\ngcs_storage: disk")


def test_a_cluster_of_rayherd_0_1_keeps_the_defaults_that_it_was_started_with():
    old = stamp("", old_defaults=True)

    assert old == stamp("tls: false\ngcs_storage: memory") != stamp("")
    assert stamp("tls: true", old_defaults=True) == stamp("tls: {days: 365}", old_defaults=True)


@pytest.mark.parametrize(
    "text",
    [
        "environment: {variables: {RAY_USE_TLS: 1}}",
        "head_start_ray_commands: [RAY_USE_TLS=1 start]",
    ],
)
def test_the_default_gives_way_to_the_operators_own_tls(text):
    assert stamp(text) == stamp(f"{text}\ntls: false")


def test_a_ray_without_tokens_needs_tls_or_the_operators_word():
    text = 'runtime: {python: "3.11", ray: 2.51.1}\ntls: false\n'

    assert "the cluster would be open to anyone" in problem(text)
    assert installer(f"{text}auth_mode: disabled").spec.auth_mode == "disabled"


@pytest.mark.parametrize(
    ("text", "head_has_days", "expected"),
    [
        ("tls: {days: 31}", 31, None),
        ("tls: {days: 29}", 29, "To renew them, set tls.generation to 2 and run `rayherd up`."),
        ("tls: {generation: 2}", 5, "`rayherd up` renews them."),
    ],
)
def test_an_expiry_is_warned_of_until_the_head_too_is_renewed(text, head_has_days, expected):
    made = installer(text)
    head_files(made)
    expires = int(time.time()) + head_has_days * 86400

    notices = made.notices(HostFacts(details={"tls_expires": str(expires)}))

    assert [n.message.partition(". ")[2] for n in notices] == ([expected] if expected else [])
