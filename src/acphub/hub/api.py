"""All that the features above the hub may use of it."""

from acphub.hub import errors
from acphub.hub.clients.connection import Connection
from acphub.hub.creation import Order, new_session
from acphub.hub.hub import Hub
from acphub.hub.methods.admin import OWNER
from acphub.hub.methods.call import Call, Params, SessionParams
from acphub.hub.methods.dispatch import call_inside, inside_client
from acphub.hub.placing import Placer, Wish
from acphub.hub.session.session import Session
from acphub.hub.table import Methods

__all__ = [
    "OWNER",
    "Call",
    "Connection",
    "Hub",
    "Methods",
    "Order",
    "Params",
    "Placer",
    "Session",
    "SessionParams",
    "Wish",
    "call_inside",
    "errors",
    "inside_client",
    "new_session",
]
