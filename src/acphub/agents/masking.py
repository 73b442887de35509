"""Which values of an environment must not be repeated in an error."""

import os
import re
from collections.abc import Mapping

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|COOKIE", re.IGNORECASE)
_URL_PASSWORD = re.compile("://[^/:@]*:([^/@]+)@")
_SHORTEST_SECRET = 4
_SHORTEST_SUSPECT = 12


def secrets_in(env: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    """Each value to mask, after its label.

    A name is no proof that its value is harmless, so every long value counts. Paths are kept,
    because a stack trace is of little use without them.
    """
    found = []
    for name, value in env.items():
        if _SECRET_NAME.search(name):
            secrets = [value]
        else:
            secrets = [value] if len(value) >= _SHORTEST_SUSPECT and value[0] != "/" else []
        secrets += _URL_PASSWORD.findall(value)
        found += [
            (os.fsencode(f"${name}"), os.fsencode(secret))
            for secret in secrets
            if len(secret) >= _SHORTEST_SECRET
        ]
    return found
