"""Queued and held prompts, steering, rules and sessions that agents start"""

from bench.features.site import Site
from bench.features.table import Case, Group, Growth
from bench.features.ways import ITS_PAGE, Command, OnPage, Python, Tools, click, go, see, send

_PASTED = "and mind this log:\n" + "2026-10-01 12:00:01 WARN retrying the upload\n" * 100
_REQUESTS_A_PROMPT = 2


def _queue(site: Site) -> list[dict[str, object]]:
    return site.client.request("_acphub/queue", {"sessionId": site.session.id})["turns"]


def _set_up(site: Site) -> None:
    site.take_up(site.client.new_session(site.folder, agent="worker", policy="night"))
    site.facts["asks"] = site.size * _REQUESTS_A_PROMPT
    site.say("Hello")


def _line_up(site: Site, verb: str = "hold") -> None:
    """A turn that stays open, and the site's number of prompts behind it."""
    site.session.close()
    site.say("Wake up")
    site.session.submit("hold on")
    for number in range(1, site.size + 1):
        site.session.submit(site.fill_in(f"{verb} {{word}} {number}, ") + _PASTED)


def _top_up(site: Site) -> None:
    if not (queue := _queue(site)):
        _line_up(site)
    elif len(queue) < site.size:
        site.session.submit("hold " + _PASTED)
    elif len(queue) > site.size:
        site.client.request("_acphub/withdraw", {"sessionId": site.session.id} | queue[-1])


def _hold(site: Site) -> None:
    _line_up(site, "note")
    site.session.submit("fail", now=True)
    site.client.wait(site.session.id)


def _resume(site: Site) -> object:
    site.session.resume()
    return site.client.wait(site.session.id)


def _has_run_all(site: Site) -> bool:
    return site.fill_in("{word} {size},") in site.client.last_answer(site.session.id)


_CASES = [
    Case(
        "List the queue",
        Growth.LINEAR,
        [
            Command("queue {session} --json"),
            Python(_queue),
            OnPage([go("#/s/{session}"), see(".queue li", " {size}, and mind")]),
        ],
        shows=" {size}, and mind",
        before=_top_up,
    ),
    Case(
        "Queue one more",
        Growth.FLAT,
        [
            Command("send {session} --detach {word}"),
            Python(lambda site: site.session.submit(site.facts["word"])),
            OnPage([*send("{word}"), see(".queue li", "Queued{word}")], ITS_PAGE),
        ],
        before=_top_up,
        holds=lambda site: _queue(site)[-1]["preview"] == site.facts["word"],
    ),
    Case(
        "Steer the running turn",
        Growth.FLAT,
        [
            Command("send {session} --now {word}"),
            Python(lambda site: site.session.prompt(site.facts["word"], now=True).text()),
            OnPage([*send("{word}", ".now"), see(".message", "Answer to {word}")], ITS_PAGE),
        ],
        shows="Answer to {word}",
        before=_top_up,
    ),
    Case(
        "Have another agent answer",
        Growth.FLAT,
        [
            Tools(
                start={"prompt": "{word}", "agent": "reviewer", "name": "{word}"},
                wait={"sessions": ["{word}"]},
            )
        ],
        shows="Answer to {word}",
    ),
    Case(
        "Clear the held ones",
        Growth.LINEAR,
        [
            Command("queue {session} --clear"),
            OnPage([click(".held:not([hidden]) button", "Clear"), see(".queue:empty")], ITS_PAGE),
        ],
        before=_hold,
        holds=lambda site: not _queue(site),
    ),
    Case(
        "Run the held ones and wait",
        Growth.LINEAR,
        [
            Command("queue {session} --resume", "wait {session}"),
            Python(_resume),
            OnPage(
                [
                    click(".held:not([hidden]) button", "Resume"),
                    see(".message", "Answer to note {word} {size},"),
                ],
                ITS_PAGE,
            ),
        ],
        before=_hold,
        holds=_has_run_all,
    ),
    Case(
        f"Rules judge {_REQUESTS_A_PROMPT} commands for each",
        Growth.LINEAR,
        [
            Command("send {session} ask {asks} {word}"),
            Python(lambda site: site.say("ask {asks} {word}")),
            OnPage(
                [*send("ask {asks} {word}"), see(".message", "{word}: {asks} allowed")], ITS_PAGE
            ),
        ],
        shows="{word}: {asks} allowed",
    ),
]

run = Group(9, "prompts", _set_up, _CASES).run
