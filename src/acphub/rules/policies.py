"""The built-in policies, and the answer that a session's policies give together."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from acphub.protocol import permissions
from acphub.protocol.jsonrpc import Json
from acphub.rules.named import Place, Rules, Ruling
from acphub.rules.requests import Question, wanted_by

_READING_KINDS = ("read", "search", "think")


class Decision(NamedTuple):
    #: The ACP response.
    result: Json
    policy: str
    rule: str | None


def decide(
    policies: Sequence[str], question: Question, named: Mapping[str, Rules], place: Place
) -> Decision | None:
    """The answer of the strictest of `policies`, or None if a person must decide.

    A policy that `named` no longer has decides nothing.
    """
    rulings = {policy: _judge(policy, question, named, place) for policy in policies}
    for policy, ruling in rulings.items():
        if ruling and not ruling.allows:
            return Decision(permissions.deny(question.method, question.params), policy, ruling.rule)
    if (ruling := rulings[policies[0]]) is None or None in rulings.values():
        return None
    # Allowing for good would take later requests out of the rules' sight.
    lasting = ["allow_always"] if rulings.keys() == {"allow-all"} else []
    result = permissions.choose(question.params, "allow_once", *lasting)
    return Decision(result, policies[0], ruling.rule) if result else None


def _judge(
    policy: str, question: Question, named: Mapping[str, Rules], place: Place
) -> Ruling | None:
    if policy == "deny-all":
        return Ruling(False)
    if question.method != permissions.REQUEST_PERMISSION:
        return None
    if policy == "allow-all" or (policy == "allow-reads" and question.kind in _READING_KINDS):
        return Ruling(True)
    if policy in named and (wanted := wanted_by(question)):
        return named[policy].judge(wanted, place)
    return None
