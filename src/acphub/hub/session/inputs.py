"""All that can happen to a session: what `state.Machine.handle` takes."""

from collections.abc import Collection
from typing import TypeAlias

import msgspec

from acphub.protocol.jsonrpc import ErrorObject, Json
from acphub.store.records import Ask, Process, Response, Turn

# From clients.


class Submit(msgspec.Struct):
    """Refused if `limit` prompts wait already."""

    turn: Turn
    limit: int


class Cancel(msgspec.Struct):
    """Withdraw these prompts, or cancel their turn if it runs."""

    turns: Collection[str]
    by: str


class Leave(msgspec.Struct):
    """As `Cancel`, but a prompt that has gone into a turn not among these stays there."""

    turns: Collection[str]
    by: str


class Resume(msgspec.Struct):
    by: str


class Close(msgspec.Struct):
    by: str


class Delete(msgspec.Struct):
    by: str


class Answer(msgspec.Struct):
    ask: str
    result: Json
    by: str
    rule: str | None = None


class Forward(msgspec.Struct):
    """An errand for the agent. One that `is_setting` keeps later prompts back until `Release`."""

    ticket: int
    is_setting: bool


class Reserve(msgspec.Struct):
    """Keep turns back until `Release`. Refused during a turn."""

    ticket: int


class Release(msgspec.Struct):
    ticket: int


# From the hub.


class Created(msgspec.Struct):
    """The session is whole, and has its agent."""


class TakeUp(msgspec.Struct):
    """A new hub found the session as the last one left it."""


class HubStopping(msgspec.Struct):
    keeps_agents: bool


class Prepared(msgspec.Struct):
    turn: str
    error: ErrorObject | None = None


class Finished(msgspec.Struct):
    pass


class Overdue(msgspec.Struct):
    """The agent has taken `seconds` over what `Machine.deadline` was for."""

    seconds: float


class Stop(msgspec.Struct):
    """End the agent. `reason` ends the words "was stopped because"."""

    reason: str


# From the agent.


class Attached(msgspec.Struct):
    """A process that is starting is now the session's."""

    process: Process


class Started(msgspec.Struct):
    """It has the session's context and settings, or was adopted."""


class NotStarted(msgspec.Struct):
    """No process is left."""

    error: ErrorObject


class Exited(msgspec.Struct):
    description: str


class Responded(msgspec.Struct):
    request_id: object
    response: Response


class Progressed(msgspec.Struct):
    """The agent's model has said or done something."""


class Signalled(msgspec.Struct):
    """The agent's sign that its turn has failed, or None if it works again."""

    failure: str | None


class Limited(msgspec.Struct):
    """The agent says that a rate limit or a quota keeps it from working."""

    text: str


class Asking(msgspec.Struct):
    """`params` is the whole question, of which `ask` may have a stand-in."""

    id: str
    ask: Ask
    params: Json


class Refuse(msgspec.Struct):
    """Give the agent this error response, exactly once."""

    line: bytes


Input: TypeAlias = (
    Submit
    | Cancel
    | Leave
    | Resume
    | Close
    | Delete
    | Answer
    | Forward
    | Reserve
    | Release
    | Created
    | TakeUp
    | HubStopping
    | Prepared
    | Finished
    | Overdue
    | Stop
    | Attached
    | Started
    | NotStarted
    | Exited
    | Responded
    | Progressed
    | Signalled
    | Limited
    | Asking
    | Refuse
)
