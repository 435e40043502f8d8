"""A pytest plugin: in this process, secrets, shuffles and noise follow from the name of a test.

So a test that passes once passes always. The commands that tests start use the system's generator.
"""

import random
import secrets
from collections import Counter

import pytest

from collab_core.site.release.noise import SeededNoise

_generator, _set_up = random.Random(0), Counter()


@pytest.fixture(autouse=True, scope="session")
def seeded_secrets():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(secrets, "token_bytes", _generator.randbytes)
        patch.setattr(secrets, "randbelow", _generator.randrange)
        patch.setattr(secrets, "randbits", _generator.getrandbits)
        patch.setattr(
            "collab_core.site.player.SystemNoise", lambda: SeededNoise(secrets.randbits(31))
        )
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef, request):
    """A fixture that is set up again gets other secrets, or two nodes would have one identity."""
    name = f"{request.node.nodeid} {fixturedef.argname}"
    _set_up[name] += 1
    _generator.seed(f"{name} {_set_up[name]}")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item):
    _generator.seed(item.nodeid)
