"""What can go wrong between a client and its server."""


class Unreachable(ConnectionError):
    """The server cannot be reached, or the link to it is lost. The message says why."""


class Refused(Unreachable):
    """Trying again will not help, as with a wrong token or a hub that cannot start."""


class NotRunning(Refused):
    """The hub is not running, and this client is not to start it."""
