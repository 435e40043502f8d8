"""The keys with which gRPC and Python can both make a TLS link."""

from cryptography.hazmat.primitives.asymmetric import ec, rsa

from collab_core.base.errors import InputError

_LEAST_RSA_BITS = 2_048


def require_usable(public_key: object, source: object) -> None:
    if isinstance(public_key, ec.EllipticCurvePublicKey):
        is_usable = isinstance(public_key.curve, ec.SECP256R1 | ec.SECP384R1)
    else:
        is_usable = (
            isinstance(public_key, rsa.RSAPublicKey) and public_key.key_size >= _LEAST_RSA_BITS
        )
    if not is_usable:
        raise InputError(
            f"{source} has a kind of key that gRPC cannot connect with. Use P-256, P-384, or RSA "
            f"of {_LEAST_RSA_BITS:,} bits or more: `request` with a new folder makes one."
        )
