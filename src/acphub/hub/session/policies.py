"""Which policies bind a session, and the answers that they give."""

import os
from collections.abc import Mapping

from acphub.hub import errors
from acphub.hub.session import inputs as on
from acphub.hub.session.host import Host
from acphub.hub.session.tracking import call_asked_about
from acphub.protocol.rows import Policy
from acphub.rules.named import Place
from acphub.rules.policies import decide
from acphub.rules.requests import Question
from acphub.store.records import Ask, Record

# Agents that run every tool without asking, by their own names and by their usual ones.
_NEVER_ASK = ("pi-acp", "pi")


def by_policy(host: Host, record: Record, asks: Mapping[str, Ask]) -> list[on.Input]:
    policies = [record.run.policy, *(each.run.policy for each in _ancestors(host, record))]
    place = Place(record.cwd, os.path.expanduser("~"), os.path.realpath)
    answers: list[on.Input] = []
    for ask_id, ask in asks.items():
        call = call_asked_about(record, ask.params)
        question = Question(ask.method, ask.params, call.kind, call.title)
        if found := decide(policies, question, host.settings().policies, place):
            answers.append(on.Answer(ask_id, found.result, f"policy:{found.policy}", found.rule))
    return answers


def check_change(host: Host, record: Record, policy: Policy) -> None:
    host.settings().check_policy(policy)
    check_agent(policy, record.agent, record.run.program)
    for above in _ancestors(host, record):
        if policy not in ("ask", "deny-all") and above.run.policy not in (policy, "allow-all"):
            raise errors.invalid(
                f"This session descends from {above.name or above.id}, and cannot be allowed more "
                f"than its policy, {above.run.policy}, allows. Set that one first."
            )


def check_agent(
    policy: Policy, agent: str | None, program: str | None, *, is_child: bool = False
) -> None:
    """A policy only answers questions, so it cannot restrain an agent that asks none.

    A person who picks such an agent with `ask` has chosen that. For a child, nobody has.
    """
    restrains = policy != "allow-all" and (is_child or policy != "ask")
    if restrains and (program or agent) in _NEVER_ASK:
        raise errors.invalid(
            f"The agent {agent} never asks for permission, so the policy {policy} would not stop "
            "anything that it does. Use another agent, or run this one in a sandbox."
        )


def _ancestors(host: Host, record: Record) -> list[Record]:
    return [journal.record for journal in map(host.store.open, record.lineage) if journal]
