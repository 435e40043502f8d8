"""Simulated sites as each other's peers, with keys that follow from a seed and protect nothing."""

from collections.abc import Sequence

from cryptography.hazmat.primitives.asymmetric import ec

from collab_core.base.errors import InputError
from collab_core.data.seeds import derive_seed
from collab_core.protocol.sums import FEWEST_PEERS
from collab_core.site.release.masks import Masks


def masks_of_all(sites: Sequence[str], min_honest: int | None, seed: int) -> dict[str, Masks]:
    if min_honest and min_honest > len(sites):
        raise InputError(
            f"--min-honest is {min_honest}, and there are {len(sites)} site(s). Give at most that."
        )
    if len(sites) < FEWEST_PEERS:
        return {}
    keys = {
        s: ec.derive_private_key(1 + derive_seed(seed, "key", s), ec.SECP256R1()) for s in sites
    }
    peers = {site: key.public_key() for site, key in keys.items()}
    return {site: Masks(site, key, peers, min_honest) for site, key in keys.items()}
