"""Which token allows what."""

import hmac

from acphub.home import Home
from acphub.hub.api import OWNER
from acphub.store import tokens
from acphub.store.store import Store
from acphub.transport.visitor import Authenticate, Grant


def authenticator(home: Home, store: Store) -> Authenticate:
    owner = tokens.hashed(_owner_token(home))

    def authenticate(secret: str) -> Grant | None:
        if hmac.compare_digest(tokens.hashed(secret), owner):
            return Grant(OWNER)
        found = tokens.find(store, secret)
        return Grant(found.name, found.read_only) if found else None

    return authenticate


def _owner_token(home: Home) -> str:
    """The one token that is kept in the clear, in a file that only its owner can read."""
    if not (home.token.exists() and home.token.read_text().strip()):
        home.token.touch(mode=0o600)
        home.token.write_text(tokens.new_secret() + "\n")
    return home.token.read_text().strip()
