"""Where the outside tools are: `scripts/kit` installs them."""

import pytest

from bench import harness

CHECKOUT, KIT = harness.ROOT, harness.KIT
SHARED = CHECKOUT.parent / "shared"


def needs(relative):
    """The path of a tool in the kit. Skips the test without it."""
    if not (path := KIT / relative).exists():
        pytest.skip(f"needs {relative}; run scripts/kit")
    return path
