"""The hub's certificate authority and TLS certificate."""

import ipaddress
import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes, PublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID

from leafcoop.errors import LeafcoopError

_LIFETIME = timedelta(days=20 * 365)


def private_pem(key: PrivateKeyTypes) -> bytes:
    formats = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*formats)


def public_pem(key: PublicKeyTypes) -> bytes:
    return key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def issue(host: str) -> tuple[bytes, bytes, bytes]:
    """An authority's certificate, the hub's certificate and the hub's key, as PEM.

    The authority's key signs this one certificate and is thrown away, so it can never be stolen.
    """
    authority_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    issuer = _name(f"leafcoop authority {x509.random_serial_number():x}")
    signing_only = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    authority = (
        _unsigned(issuer, issuer, authority_key, authority_key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signing_only, critical=True)
    )
    certificate = (
        _unsigned(_name("leafcoop hub"), issuer, key, authority_key)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName([_alternative_name(host)]), critical=False)
    )
    first, second = (
        each.sign(authority_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
        for each in (authority, certificate)
    )
    return first, second, private_pem(key)


def check_own(host: str, certificate: Path, key: Path, authority: Path | None) -> None:
    """So that a wrong certificate is found before any invitation."""
    if cause := distrust(host, certificate, key, authority):
        raise LeafcoopError(
            f"Farms could not trust --cert {certificate} for {host} ({cause}). Give the full chain and its "
            "unencrypted key as PEM, and --ca if no public authority signed it."
        )


def distrust(host: str, certificate: Path, key: Path, authority: Path | None) -> str | None:
    """Why a client would refuse it, by a handshake in memory."""
    try:
        server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server.load_cert_chain(certificate, key, password="")
        to_farm, to_hub = ssl.MemoryBIO(), ssl.MemoryBIO()
        farm = ssl.create_default_context(cafile=authority).wrap_bio(to_farm, to_hub, server_hostname=host)
        hub = server.wrap_bio(to_hub, to_farm, server_side=True)
        for side in (farm, hub, farm, hub, farm):
            with suppress(ssl.SSLWantReadError):
                side.do_handshake()
    except OSError as error:
        return str(error)
    return None


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _unsigned(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    signer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    return (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=2))  # a laptop's clock may be behind
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(signer_id, critical=False)
    )
