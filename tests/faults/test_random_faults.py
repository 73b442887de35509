"""Kill the hub, clients, agents and keepers at random points, then hold the journal to account.

    ACPHUB_FAULT_ROUNDS=1000 pytest tests/faults/test_random_faults.py

A round's number is its seed, which fixes the prompts, the faults and the pauses between them.
ACPHUB_FAULT_SEED is the first round's number.
"""

import asyncio
import itertools
import os
import random
import shutil
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from tests.faults.scene import AGENTS, Editor, Gone, Onlooker, Scene
from tests.support.processes import kill, until

FIRST = int(os.environ.get("ACPHUB_FAULT_SEED", 0))
ROUNDS = int(os.environ.get("ACPHUB_FAULT_ROUNDS", 4))
FAULTS_A_ROUND = 5
FAULTS = {
    "hub": 6,
    "frozen hub": 2,
    "restart": 2,
    "editor": 3,
    "agent": 2,
    "keeper": 1,
    "hub and agent": 1,
    "hub and keeper": 1,
    "hub and editor": 1,
    "cancel": 1,
    "cancel and hub": 1,
    "close": 1,
    "close and hub": 1,
    "leave": 1,
    "fork": 2,
    "fork and hub": 3,
}


class Story:
    """One session: the editors that prompt it, whoever looks on, and what was done to its agent."""

    def __init__(self, scene, agent, seed, calm):
        self.scene, self.agent, self.calm = scene, agent, calm
        self.choose = random.Random(f"{seed} {agent}")
        self.session = None
        self.made = asyncio.Event()
        self.plans = {}
        self.clients = []
        self.killed = Counter()
        self.cancels = 0
        #: Requests that go on beside the faults, and the forks that were promised.
        self.errands = []
        self.forks = set()

    @property
    def editors(self):
        editors = [client for client in self.clients if isinstance(client, Editor)]
        return [editor for editor in editors if editor.is_connected and not editor.killed]

    async def edit(self, makes_session):
        """Prompt until the faults are over, as one editor after another."""
        if not makes_session:
            await self.made.wait()
        while True:
            editor = Editor(self.scene, self.agent)
            self.clients.append(editor)
            try:
                response = await editor.open(self.session)
                if "error" in response:
                    assert self.killed, response
                    editor.kill()
                    continue
                self.session = self.session or response["result"]["sessionId"]
                self.made.set()
                while not self.calm.is_set():
                    batch = [self.plan() for _ in range(self.choose.choice([1, 1, 2]))]
                    await asyncio.gather(*(editor.prompt(self.session, plan) for plan in batch))
                    await asyncio.sleep(self.choose.choice([0, 0, 0.12]))
                return
            except Gone:
                assert editor.killed, "the relay exited by itself"

    async def look_on(self):
        await self.made.wait()
        while True:
            onlooker = Onlooker(self.scene)
            self.clients.append(onlooker)
            with suppress(Gone):
                await onlooker.open(self.session)
                await onlooker.ended()

    async def visitor(self):
        editor = Editor(self.scene, self.agent)
        await editor.open(self.session)
        return editor

    async def fork(self, editor):
        """Try for a while: a session in a turn refuses."""
        setup = {"sessionId": self.session, "cwd": str(self.scene.folder), "mcpServers": []}
        for _ in range(100):
            response = await editor.call("session/fork", **setup)
            if "result" in response:
                self.forks.add(response["result"]["sessionId"])
                return
            reason = response["error"]["data"]["acphub"]["reason"]
            assert reason == "busy" or (reason.startswith("agent_") and self.killed), response
            await asyncio.sleep(0.01)

    def plan(self):
        count = self.choose.choice([0, 3, 20, 60, 150])
        plan = {
            "turn": f"{self.agent}-{len(self.plans)}",
            "count": count,
            "seed": self.choose.random(),
            "askAt": self.choose.randrange(count * 2 + 1),
        }
        self.plans[plan["turn"]] = plan
        return plan

    async def check(self):
        # Whatever happened, the session must still work. This turn also ends those before it.
        await asyncio.gather(*self.errands)
        survivors = self.editors
        last = Editor(self.scene, self.agent)
        await last.open(self.session)
        self.clients.append(last)
        response = await last.prompt(self.session, self.plan())
        assert response.get("result", {}).get("stopReason") == "end_turn", response
        journal = Editor(self.scene, self.agent)
        assert "result" in await journal.open(self.session)

        self.check_turns(journal)
        for editor in [*survivors, last]:
            await until(lambda: len(editor.updates) >= len(journal.updates))  # noqa: B023
        for client in self.clients:
            assert client.updates == journal.updates[: len(client.updates)]
            assert len(set(client.prompts)) == len(client.prompts)
            assert not client.responses.keys() & set(client.prompts), "got its own prompt back"
            assert max(client.asked.values(), default=1) == 1, client.asked
        self.check_responses(journal)
        await self.check_forks(journal)

    async def check_forks(self, journal):
        """Each is there whole or not at all, and its history ends where its context does."""
        ours = {"archived": "include"}  # A fork of a blank session is put away as one.
        rows = (await journal.call("session/list", _meta={"acphub": ours}))["result"]["sessions"]
        listed = {
            r["sessionId"] for r in rows if r["_meta"]["acphub"]["forkedFrom"] == self.session
        }
        # An agent that started again before the first prompt has another id for the session.
        sources = {fork: source for source, fork in map(str.split, self.scene.record("forks"))}
        assert listed == self.forks
        for fork in listed:
            copy = Editor(self.scene, self.agent)
            assert "result" in await copy.open(fork)
            assert copy.prompts == journal.prompts[: len(copy.prompts)]
            ours = [label for label, _ in journal.updates if label.split(" ")[0] in copy.prompts]
            assert [
                label for label, _ in copy.updates if label.startswith(f"{self.agent}-")
            ] == ours
            context = self.scene.record(f"context-{sources[fork]}").keys() & set(copy.prompts)
            assert self.scene.record(f"context-{fork}").keys() == context

    def check_turns(self, journal):
        """The journal has each turn once, in one piece, with all that the agent wrote."""
        assert len(set(journal.prompts)) == len(journal.prompts)
        labels = [label for label, _ in journal.updates]
        assert not [label for label in labels if label.startswith("replayed")]
        ours = [label.split() for label in labels if label.startswith(f"{self.agent}-")]
        runs = [
            (turn, [int(number) for _, number in run])
            for turn, run in itertools.groupby(ours, lambda label: label[0])
        ]
        numbers = dict(runs)
        assert [turn for turn, _ in runs] == [turn for turn in journal.prompts if turn in numbers]
        cut_short = lossy = 0
        for turn, plan in self.plans.items():
            record, got = self.scene.record(turn), numbers.get(turn, [])
            assert got == list(range(len(got))), turn
            assert record["prompted"] <= (turn in journal.prompts), (turn, record)
            assert record.keys() <= {"prompted", "wrote", "answered"}, (turn, record)
            cut_short += turn in journal.prompts and len(got) < plan["count"]
            lossy += len(got) < record["wrote"]
        assert cut_short <= self.killed.total() + self.cancels
        assert lossy <= self.killed["keeper"], "output was lost although its keeper lived"

    def check_responses(self, journal):
        """A response comes after all its turn's updates, and is an error only with cause."""
        turns = [label.split()[0] if label else "" for label, _ in journal.updates]
        failed = []
        for client in self.clients:
            for turn, (response, seen) in client.responses.items():
                assert turn not in turns[seen:], f"the response overtook an update of {turn}"
                if reason := "error" in response and response["error"]["data"]["acphub"]["reason"]:
                    assert self.killed and reason.startswith(("agent_", "held")), response
                    assert reason != "held" or turn not in journal.prompts
                    failed += [response] * (reason != "held")
                elif response["result"]["stopReason"] == "cancelled":
                    assert self.cancels
                else:
                    assert response["result"]["stopReason"] == "end_turn"
                    assert turns.count(turn) == self.plans[turn]["count"], turn
                    assert self.scene.record(turn)["prompted"] == 1, turn
        assert len(failed) <= self.killed.total(), failed


async def disturb(story, fault, choose):
    editor = await story.visitor()
    if "fork" in fault:
        before = len(story.scene.record("forks"))
        story.errands.append(forking := asyncio.create_task(story.fork(editor)))
        while not forking.done() and len(story.scene.record("forks")) == before:
            await asyncio.sleep(0.002)
    else:
        # An editor that merely leaves must cancel nothing.
        story.cancels += "close" in fault
        meta = {"acphub": {"all": "close" in fault}}
        closing = editor.call("session/close", sessionId=story.session, _meta=meta)
        story.errands.append(asyncio.create_task(closing))
    await asyncio.sleep(choose.uniform(0, 0.01))


async def strike(scene, story, fault, choose):
    victims = []
    if fault.startswith(("close", "leave", "fork")) and story.made.is_set():
        await disturb(story, fault, choose)
    if "hub" in fault:
        victims += scene.hubs()
    if fault == "frozen hub":
        for hub in victims:
            with suppress(psutil.NoSuchProcess):
                hub.suspend()
        await asyncio.sleep(choose.uniform(0, 0.3))
    if fault == "restart":
        await scene.acphub("restart")
    for part, find in (("agent", scene.agents), ("keeper", scene.keepers)):
        if part in fault:
            found = find(story.agent)
            story.killed.update([part] * len(found))
            victims += found
    if "cancel" in fault and story.editors and story.made.is_set():
        story.cancels += 1
        await choose.choice(story.editors).cancel(story.session)
        await asyncio.sleep(choose.uniform(0, 0.003))
    for victim in victims:
        kill(victim)
    if "editor" in fault and story.editors and story.made.is_set():
        choose.choice(story.editors).kill()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(FIRST, FIRST + ROUNDS))
async def test_a_round_of_faults(tmp_path, seed):
    choose = random.Random(seed)
    calm = asyncio.Event()
    idle_seconds = choose.choice([900, 900, 0.05])
    async with Scene(tmp_path, idle_seconds=idle_seconds) as scene, asyncio.timeout(120):
        stories = [Story(scene, agent, seed, calm) for agent in AGENTS]
        async with asyncio.TaskGroup() as tasks:
            editing = [tasks.create_task(story.edit(makes_session=True)) for story in stories]
            editing.append(tasks.create_task(stories[0].edit(makes_session=False)))
            looking = tasks.create_task(stories[1].look_on())
            for fault in choose.choices(list(FAULTS), list(FAULTS.values()), k=FAULTS_A_ROUND):
                if choose.random() < 0.8:  # The rest may hit a hub that is starting.
                    await scene.running()
                await asyncio.sleep(choose.expovariate(1 / 0.25))
                story = choose.choice(stories)
                print(fault, "of", story.agent)
                await strike(scene, story, fault, random.Random(choose.random()))
            calm.set()
            await asyncio.wait(editing)
            await asyncio.gather(*(story.check() for story in stories))
            looking.cancel()
        await scene.stop_and_check()
    shutil.rmtree(tmp_path)  # A thousand rounds would otherwise keep gigabytes.
