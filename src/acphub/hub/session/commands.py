"""All that `state.Machine` can have its driver do, and the input that each is answered with."""

from typing import TypeAlias

import msgspec

from acphub.protocol.events import Event
from acphub.protocol.jsonrpc import ErrorObject, Json
from acphub.store.records import Outgoing, Response, Turn


class Write(msgspec.Struct):
    """Journal an event."""

    event: Event


class WritePrompt(msgspec.Struct):
    turn: str


class WriteWithdrawal(msgspec.Struct):
    """Journal that this prompt did not run, with all its text."""

    turn: str
    by: str


class Deliver(msgspec.Struct):
    """Send the agent this, once it is committed."""

    message: Outgoing


class Respond(msgspec.Struct):
    """Store a prompt's response, and give it to all who wait."""

    turn: str
    response: Response


class Dismiss(msgspec.Struct):
    """Those who wait for this prompt get an error, though it stays."""

    turn: str
    error: ErrorObject


class Notify(msgspec.Struct):
    event: str
    details: Json


class Prepare(msgspec.Struct):
    """Answered with `Prepared`."""

    turn: Turn


class Finish(msgspec.Struct):
    """Answered with `Finished`."""

    turn: Turn


class Adopt(msgspec.Struct):
    """Answered with `Started` or `Exited`."""


class StartAgent(msgspec.Struct):
    """For a turn, or for the errand with this ticket. Answered with `Started` or `NotStarted`."""

    cause: Turn | int


class StopAgent(msgspec.Struct):
    """Answered with `Exited`, or with `NotStarted` if it was starting."""

    #: A cancelled turn gets a moment to end first.
    is_gentle: bool = False


class SendErrand(msgspec.Struct):
    ticket: int


class FailErrand(msgspec.Struct):
    ticket: int
    error: ErrorObject


Command: TypeAlias = (
    Write
    | WritePrompt
    | WriteWithdrawal
    | Deliver
    | Respond
    | Dismiss
    | Notify
    | Prepare
    | Finish
    | Adopt
    | StartAgent
    | StopAgent
    | SendErrand
    | FailErrand
)
