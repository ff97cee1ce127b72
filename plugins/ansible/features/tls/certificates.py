"""Making and checking X.509 certificates. Everything goes in and comes out as PEM."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

#: The kinds of key that gRPC accepts.
SigningKey = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey

#: RFC 5280's date for a certificate that does not expire.
NEVER = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
# A host whose clock is behind must accept a new certificate.
_CLOCK_SKEW = timedelta(days=1)
_LONGEST_COMMON_NAME = 64


class BadAuthority(Exception):
    """`part` is "ca_certificate" or "ca_key". The message says what is wrong with that file."""

    def __init__(self, part: str, message: str) -> None:
        super().__init__(message)
        self.part = part


@dataclass(frozen=True)
class KeyPair:
    certificate: str
    key: str = field(repr=False)


def new_authority(cluster_name: str) -> KeyPair:
    key, name = ec.generate_private_key(ec.SECP256R1()), _subject(f"rayherd CA for {cluster_name}")
    certificate = (
        _certificate(name, key, name, NEVER)
        .add_extension(x509.BasicConstraints(ca=True, path_length=1), critical=True)
        .add_extension(_key_usage(signs_certificates=True), critical=True)
        .sign(key, hashes.SHA256())
    )
    return KeyPair(_pem([certificate]), _key_pem(key))


class Authority:
    """A CA's certificate, followed by those of its own issuers if it has any, and its key."""

    def __init__(self, certificates: str, key: str) -> None:
        self._chain, self._key = _load_chain(certificates), _load_key(key)
        if self._key.public_key() != self._chain[0].public_key():
            raise BadAuthority("ca_key", "is not the key of ca_certificate's first certificate.")

    @property
    def certificates(self) -> str:
        """Without anything else that the operator's file holds, such as the key."""
        return _pem(self._chain)

    @property
    def expires(self) -> datetime:
        return min(certificate.not_valid_after_utc for certificate in self._chain)

    def issue(self, name: str, addresses: Iterable[str], expires: datetime) -> KeyPair:
        """Ray presents one certificate both as a server and as a client."""
        key, issuer = ec.generate_private_key(ec.SECP256R1()), self._chain[0]
        purposes = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        certificate = (
            _certificate(_subject(name), key, issuer.subject, expires)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(_key_usage(signs_certificates=False), critical=True)
            .add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
            .add_extension(x509.SubjectAlternativeName(map(_san, addresses)), critical=False)
            .add_extension(_identifier_of(issuer, self._key), critical=False)
            .sign(self._key, hashes.SHA256())
        )
        return KeyPair(_pem([certificate, *self._chain[:-1]]), _key_pem(key))

    def delegate(self, name: str) -> KeyPair:
        """A CA below this one, with which a machine can sign a certificate for its own address."""
        key, issuer = ec.generate_private_key(ec.SECP256R1()), self._chain[0]
        certificate = (
            _certificate(_subject(name), key, issuer.subject, self.expires)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_key_usage(signs_certificates=True), critical=True)
            .add_extension(_identifier_of(issuer, self._key), critical=False)
            .sign(self._key, hashes.SHA256())
        )
        return KeyPair(_pem([certificate]), _key_pem(key))


def _load_chain(text: str) -> list[x509.Certificate]:
    try:
        chain = x509.load_pem_x509_certificates(text.encode())
        is_authority = chain[0].extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    except x509.ExtensionNotFound:
        is_authority = False
    except ValueError as error:
        raise BadAuthority("ca_certificate", "is not a certificate in PEM form.") from error
    if not is_authority:
        raise BadAuthority("ca_certificate", "is not a CA's certificate: it lacks CA:TRUE.")
    if chain[-1].issuer != chain[-1].subject:
        raise BadAuthority("ca_certificate", "lacks its root. Append its issuers' certificates.")
    return chain


def _load_key(text: str) -> SigningKey:
    try:
        # Checking an RSA key's primes would cost every pass up to half a second.
        key = serialization.load_pem_private_key(
            text.encode(), None, unsafe_skip_rsa_key_validation=True
        )
    except TypeError as error:
        raise BadAuthority("ca_key", "has a passphrase, which cron cannot give.") from error
    except (ValueError, UnsupportedAlgorithm) as error:
        raise BadAuthority("ca_key", "is not a private key in PEM form.") from error
    if not isinstance(key, SigningKey):
        raise BadAuthority("ca_key", "is neither an RSA nor an ECDSA key, which gRPC needs.")
    return key


def _certificate(
    subject: x509.Name, key: SigningKey, issuer: x509.Name, expires: datetime
) -> x509.CertificateBuilder:
    return x509.CertificateBuilder(
        issuer_name=issuer,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime.now(UTC) - _CLOCK_SKEW,
        not_valid_after=expires,
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _identifier_of(issuer: x509.Certificate, key: SigningKey) -> x509.AuthorityKeyIdentifier:
    try:
        own = issuer.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
    except x509.ExtensionNotFound:
        return x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key())
    return x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(own)


def _key_usage(signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )


def _subject(name: str) -> x509.Name:
    short = name.encode(errors="replace")[:_LONGEST_COMMON_NAME].decode(errors="ignore")
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, short)])


def _san(address: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(address))
    except ValueError:
        return x509.DNSName(address)


def _pem(certificates: Iterable[x509.Certificate]) -> str:
    return "".join(c.public_bytes(serialization.Encoding.PEM).decode() for c in certificates)


def _key_pem(key: SigningKey) -> str:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()
