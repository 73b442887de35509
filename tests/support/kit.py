"""Where the outside tools are: `scripts/kit` installs them."""

import os
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
KIT = Path(os.environ.get("ACPHUB_KIT", CHECKOUT / ".kit"))
SHARED = CHECKOUT.parent / "shared"


def needs(relative):
    """The path of a tool in the kit. Skips the test without it."""
    if not (path := KIT / relative).exists():
        pytest.skip(f"needs {relative}; run scripts/kit")
    return path
