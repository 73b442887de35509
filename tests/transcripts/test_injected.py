"""What nobody typed is no prompt and no title, and what came of it shows."""

import json
from random import Random

import pytest

from acphub.transcripts.recording.injected import Tags
from tests.transcripts import writing as w
from tests.transcripts.converting import convert

REMINDER = "<system-reminder>\nBe brief.\n</system-reminder>"


def claude(*texts, **more):
    return [w.claude("user", text, **more) for text in texts]


def codex(*texts):
    return [w.codex_header(), *(w.codex_message("user", text) for text in texts)]


def gemini(*parts):
    content = [{"text": text} for text in parts]
    return [w.gemini_header(), {"id": "u", "type": "user", "content": content}]


def pi(**message):
    return [{"type": "session", "id": "p", "cwd": "/p"}, {"type": "message", "message": message}]


def opencode(*messages):
    return [
        {"info": {"id": f"m{n}", "sessionID": "s", "role": role}, "parts": parts}
        for n, (role, parts) in enumerate(messages)
    ]


def synthetic(text):
    return {"type": "text", "text": text, "synthetic": True}


def kimi(record, text, **origin):
    message = {"content": text, "origin": origin}
    return {"type": record, "time": w.START, "input": text, "origin": origin, "message": message}


KIMI = {"type": "metadata", "protocol_version": "1.4", "created_at": w.START}
BESIDE = {
    "claude before": claude(f"{REMINDER}\nWater"),
    "claude around": claude(f"{REMINDER}\nWater\n{REMINDER}"),
    "claude editor": claude("<ide_opened_file>a.py</ide_opened_file>Water"),
    "claude summary": claude(
        "This session is being continued from a previous conversation", "Water"
    ),
    "the hub's summary": claude("Lost.\n<earlier-conversation>\nx\n</earlier-conversation>\nWater"),
    "codex editor": codex(
        "# Context from my IDE setup:\n\n## Open tabs:\n## My request for Codex:\nWater\n"
    ),
    "codex context": codex("<environment_context>x</environment_context>\nWater"),
    "gemini editor": gemini("Here is the user's editor context as a JSON object.", "Water"),
    "gemini files": gemini("Water", "\n--- Content from referenced files ---", "a.py: x"),
    "opencode": opencode(
        ("user", [{"type": "text", "text": f"Water\n{REMINDER}"}, synthetic("x")])
    ),
    "kimi": [
        KIMI,
        kimi("turn.prompt", "Go on", kind="system_trigger"),
        kimi("turn.prompt", "Water"),
    ],
}


@pytest.mark.parametrize("case", BESIDE)
def test_typed_text_is_kept_beside_injected_text_which_is_counted(case):
    found = convert(BESIDE[case])
    assert (found.prompts, found.story.title, found.unknown) == (["Water"], "Water", {})
    assert found.left_out


@pytest.mark.parametrize(
    "text", [f"What is {REMINDER} for?", f"See:\n```\n{REMINDER}\n```", "<system-reminder> open"]
)
def test_a_tag_that_was_typed_stays(text):
    assert convert(claude(text)).prompts == [text]


def test_splitting_loses_nothing_but_the_elements():
    random, tags = Random(1), Tags("a|b")
    pieces = ["<a>", "</a>", "<b>", "</b>", "\n", "x", " ", "```"]
    for _ in range(2000):
        text = "".join(random.choices(pieces, k=random.randrange(12)))
        rest, found = tags.split(text)
        assert rest.count("x") + sum(each.body.count("x") for each in found) == text.count("x")
        assert all(f"<{each.name}>{each.body}</{each.name}>" in text for each in found)


SKILLS = {
    "pi": pi(role="user", content='<skill name="prune" location="/s">\nLong\n</skill>\n\nroses'),
    "kimi": [
        KIMI,
        kimi(
            "turn.prompt",
            "Long",
            kind="skill_activation",
            trigger="user-slash",
            skillName="prune",
            skillArgs="roses",
        ),
    ],
}


@pytest.mark.parametrize("agent", SKILLS)
def test_a_skill_shows_as_it_was_called(agent):
    assert convert(SKILLS[agent]).prompts == ["/skill:prune roses"]


RAN = {"type": "tool", "state": {"input": {"command": "cat crop"}, "output": "a<b"}}
SHELL = {
    "claude": claude(
        "<bash-input>cat crop</bash-input>",
        "<bash-stdout>a&lt;b</bash-stdout><bash-stderr></bash-stderr>",
    ),
    "codex": codex(
        "<user_shell_command>\n<command>\ncat crop\n</command>\n"
        "<result>\nExit code: 0\nOutput:\na<b\n</result>\n</user_shell_command>"
    ),
    "gemini": gemini(
        "I ran the following shell command:\n```sh\ncat crop\n```\n\n"
        "This produced the following result:\n```\na<b\n```"
    ),
    "pi": pi(role="bashExecution", command="cat crop", output="a<b", exitCode=0),
    "opencode": opencode(
        ("user", [synthetic("The following tool was executed by the user")]), ("assistant", [RAN])
    ),
    "kimi": [
        KIMI,
        kimi(
            "context.append_message",
            "<bash-input>\ncat crop\n</bash-input>",
            kind="shell_command",
            phase="input",
        ),
        kimi(
            "context.append_message",
            "<bash-stdout>a&lt;b</bash-stdout>",
            kind="shell_command",
            phase="output",
        ),
    ],
}


@pytest.mark.parametrize("agent", SHELL)
def test_a_shell_command_shows_with_its_output_and_is_no_call_of_the_agents(agent):
    found = convert(SHELL[agent])
    assert (found.prompts, found.results) == (["!cat crop"], [("Output", "completed", "a<b")])
    assert (found.endings, found.output.tool_calls) == (["end_turn"], 0)


NOTICE = (
    "<task-notification>\n<summary>Done</summary>\n<result>Marigolds</result>\n</task-notification>"
)
FINISHED = json.dumps({"agent_id": "child", "status": {"completed": "Marigolds"}})
NEWS = {
    "claude task": claude(NOTICE),
    "claude queued": [
        *claude(REMINDER),
        {"type": "attachment", "attachment": {"type": "queued_command", "prompt": NOTICE}},
    ],
    "claude teammate": claude(
        '<teammate-message teammate_id="ann">\nMarigolds\n</teammate-message>'
    ),
    "claude peer": claude("Marigolds", origin={"kind": "peer"}),
    "codex": codex(f"<subagent_notification>\n{FINISHED}\n</subagent_notification>"),
    "codex message": [
        w.codex_header(),
        w.codex(
            "response_item",
            type="agent_message",
            content=[{"text": "Message Type: X\nPayload:\nMarigolds"}],
        ),
    ],
    "opencode": opencode(
        (
            "user",
            [
                synthetic(
                    '<task id="c" state="completed">\n<task_result>Marigolds</task_result>\n</task>'
                )
            ],
        )
    ),
    "pi": pi(role="custom", display=True, content="Marigolds"),
    "kimi": [KIMI, kimi("turn.steer", "<notification>Marigolds</notification>", kind="task")],
}


@pytest.mark.parametrize("case", NEWS)
def test_news_from_the_background_shows_and_is_no_prompt(case):
    found = convert(NEWS[case])
    assert [result[1:] for result in found.results] == [("completed", "Marigolds")]
    assert (found.prompts, found.story.title, found.endings) == ([], None, ["end_turn"])


def test_a_command_is_a_title_for_good_only_if_the_model_answers_it():
    def title(*first):
        return convert([*first, *w.claude_turn(1)]).story.title

    command = claude("<command-name>/model</command-name><command-args>opus</command-args>")
    assert convert(command).story.title == "/model opus"
    assert (
        title(*command, *claude("<local-command-stdout>Set</local-command-stdout>")) == "prompt 1"
    )
    assert title(*command, w.claude_reply("m", {"type": "text", "text": "ok"})) == "/model opus"


def test_a_summary_is_a_title_only_in_the_session_that_it_is_of():
    turn = w.claude_turn(1)
    other = {"type": "summary", "summary": "Theirs", "leafUuid": "elsewhere"}
    own = {"type": "summary", "summary": "Ours", "leafUuid": turn[-1]["uuid"]}
    assert convert([other, *turn]).story.title == "prompt 1"
    assert convert([own, other, *turn]).story.title == "Ours"


@pytest.mark.parametrize("as_one_list", [True, False])
def test_what_gemini_restates_after_compacting_is_not_repeated(as_one_list):
    texts = ["<state_snapshot>x</state_snapshot>", "Got it.", "prompt 1", "answer 1"]
    restated = [
        {"id": f"r{n}", "type": ("user", "gemini")[n % 2], "content": [{"text": text}]}
        for n, text in enumerate(texts)
    ]
    compaction = [{"$set": {"messages": restated}}] if as_one_list else [*restated, {"$patch": {}}]
    again = {"id": "typed again", "type": "user", "content": "prompt 1"}
    found = convert([w.gemini_header(), *w.gemini_turn(1), *compaction, again])
    assert found.said == [">prompt 1", "<answer 1", ">prompt 1"]
    assert len(found.of("noted")) == 1
