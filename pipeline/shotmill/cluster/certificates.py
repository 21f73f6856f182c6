"""TLS for Dask. Whoever can reach a scheduler or a worker can run code on it, so all its parties
hold one secret key, and trust only the certificate of that key."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed import Security

from shotmill.errors import ShotmillError
from shotmill.formats.text_files import FilePath

_CERTIFICATE, _KEY = "cluster.crt", "cluster.key"
_LIFE = timedelta(days=3650)
_CLOCK_SKEW = timedelta(days=1)


def make_certificates(folder: FilePath) -> None:
    """Write a new key, which only this user can read, and its certificate."""
    certificate_file, key_file = Path(folder, _CERTIFICATE), Path(folder, _KEY)
    for file in (key_file, certificate_file):
        if file.exists() or file.is_symlink():
            raise ShotmillError(f"{file} exists, and may be in use. Choose another folder.")
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=shotmill")
    certificate = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now - _CLOCK_SKEW, now + _LIFE
    ).sign(key, hashes.SHA256())

    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    Path(folder).mkdir(0o700, parents=True, exist_ok=True)
    key_file.touch(0o600)
    key_file.write_bytes(key.private_bytes(pem, pkcs8, serialization.NoEncryption()))
    certificate_file.write_bytes(certificate.public_bytes(pem))


def read_certificates(folder: FilePath) -> Security:
    certificate, key = (str(Path(folder, name).absolute()) for name in (_CERTIFICATE, _KEY))
    security = Security(
        require_encryption=True,
        tls_ca_file=certificate,
        **{f"tls_{role}_cert": certificate for role in ("client", "scheduler", "worker")},
        **{f"tls_{role}_key": key for role in ("client", "scheduler", "worker")},
    )
    try:
        security.get_connection_args("client")
    except OSError as error:
        raise ShotmillError(
            f"{folder} has no usable {_CERTIFICATE} and {_KEY} ({error.strerror}). Copy them "
            "from the scheduler's host, or make new ones with `shotmill certs`."
        ) from None
    return security
