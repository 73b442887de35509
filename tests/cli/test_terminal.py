"""The commands as a person at a terminal uses them."""

import fcntl
import os
import re
import select
import struct
import subprocess
import termios

import pytest
from wcwidth import wcswidth

from acphub.stress.scratch import ACPHUB
from tests.support.scripted_agent import steps

_CODES = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]|\r")


class Terminal:
    """A command on a pseudo-terminal of 60 columns."""

    def __init__(self, hub, *arguments, stdin=None, stdout=None):
        self._master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, 60, 0, 0))
        self.process = subprocess.Popen(
            [*ACPHUB, *arguments],
            stdin=stdin or slave,
            stdout=stdout or slave,
            stderr=slave,
            env=hub.environment | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(2, termios.TIOCSCTTY, 0),
        )
        os.close(slave)
        self.raw = b""
        self._seen = 0

    @property
    def text(self):
        return _CODES.sub(b"", self.raw).decode(errors="replace")

    def expect(self, wanted):
        while (place := self.text.find(wanted, self._seen)) < 0:
            assert self._read(), f"no {wanted!r} in {self.text!r}"
        self._seen = place + len(wanted)

    def type(self, keys):
        os.write(self._master, keys.encode())

    def finish(self):
        while self._read():
            pass
        return self.process.wait(30)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    def _read(self):
        try:
            data = select.select([self._master], [], [], 30)[0] and os.read(self._master, 65536)
        except OSError:  # Linux reports the end so.
            return False
        self.raw += data or b""
        return bool(data)


@pytest.fixture
def terminal(hub):
    opened = []
    yield (
        lambda *arguments, **options: (
            opened.append(Terminal(hub, *arguments, **options)) or opened[-1]
        )
    )
    for each in opened:
        each.close()


def test_run_asks_even_when_the_prompt_was_piped(hub, terminal):
    screen = terminal("run", stdin=subprocess.PIPE)
    screen.type("y\n")  # Typed too early to be an answer.
    with screen.process.stdin as stdin:
        stdin.write(steps(["ask"], ["ask"]).encode())
    screen.expect("Choose [a/y/n]")
    screen.type("\n")
    screen.expect("Choose [a/y/n]")
    screen.type("n\n")
    screen.expect("Denied by cli")
    screen.expect("Choose [a/y/n]")
    hub.acphub("allow", check=True)
    screen.expect("Allowed by cli")
    assert screen.finish() == 0


def test_a_request_is_shown_on_the_terminal_when_stdout_is_a_file(terminal, tmp_path):
    with (tmp_path / "answer").open("w") as answer:
        screen = terminal("run", "--agent", "demo", "/permission", stdout=answer)
    for shown in ("? Edit shop/invoice.py", "\n  +", "Choose"):
        screen.expect(shown)
    screen.type("y\n")
    assert screen.finish() == 0


@pytest.mark.slow
@pytest.mark.parametrize("tail", ["0", "2", "200"])
def test_attach_shows_a_waiting_request_whole_and_once(hub, terminal, tail):
    hub.acphub("run", "--agent", "demo", "--name", "a", "/permission")
    screen = terminal("attach", "a", "--tail", tail)
    screen.expect("Choose")
    assert screen.text.count("Edit shop/invoice.py") == screen.text.count("@@ -") == 1


@pytest.mark.slow
def test_ctrl_c_in_attach_is_a_key_even_while_output_is_being_written(hub, terminal):
    hub.acphub("run", "--name", "a", "hello", check=True)
    screen = terminal("attach", "a")
    screen.expect("idle")
    hub.acphub("send", "a", "-d", input=steps(["say", "a line\n" * 30_000], ["gate", "never"]))
    screen.expect("a line\na line\n")  # The rest is more than the terminal holds.
    screen.type("\x03")
    screen.expect("Cancelled")
    screen.type("\x04")
    assert screen.finish() == 0


def test_ctrl_c_cancels_the_turn(hub, terminal):
    screen = terminal("run", steps(["say", "working"], ["gate", "never"]))
    screen.expect("working")
    screen.type("\x03")
    screen.expect("Cancelled")
    assert screen.finish() == 1
    assert len(hub.received("session/cancel")) == 1


def test_a_summary_is_offered_when_the_context_is_lost(hub, terminal):
    hub.configure(quirks="no-load no-resume")
    hub.acphub("run", "--name", "a", steps(["exit", 1]))
    screen = terminal("send", "a", "carried on")
    screen.expect("Go on from a summary? [y/n]")
    screen.type("y\n")
    screen.expect("carried on")
    assert screen.finish() == 0


def test_titles_and_text_cannot_act_on_the_terminal_and_rows_fit_it(hub, terminal):
    attack = "\x1b]0;owned\x07\x1b[2J" + "日本語" * 30
    for arguments in (["run", "--name", "a", attack], ["info", "a"], ["show", "a"], ["ls"]):
        screen = terminal(*arguments)
        assert screen.finish() == 0
        assert b"\x1b]" not in screen.raw and b"\x1b[2J" not in screen.raw
    assert max(map(wcswidth, screen.text.split("\n"))) <= 80
    assert "…" in screen.text


@pytest.mark.slow
def test_attach_chats_asks_and_leaves_the_turn_running(hub, terminal, tmp_path):
    hub.acphub("run", "--name", "a", "earlier words", check=True)
    (tmp_path / "it's a note.txt").write_text("attached")
    screen = terminal("attach", "a")
    screen.expect("earlier words")
    screen.expect("idle")
    hub.acphub("send", "a", "-d", steps(["ask"], ["gate", "never"]))
    screen.expect("? A tool")
    screen.expect("Choose [a/y/n]")
    screen.type("y\r")
    screen.expect("yes")
    screen.type("\x03")
    screen.expect("Cancelled")

    hub.acphub("restart", check=True)  # The chat may be the first to start the next hub.
    screen.expect("Reconnected")
    screen.type(f"/set model=large\r/file {tmp_path}/it's a note.txt\r")
    screen.expect("model=large")
    screen.type(steps(["gate", "go"]) + "\r")
    screen.expect("[file:///")
    screen.type("\x04")
    assert screen.finish() == 0
    assert hub.acphub("wait", "a", "--timeout", "0.1").returncode == 3
    assert (
        hub.received("session/prompt")[-1]["params"]["prompt"][1]["resource"]["text"] == "attached"
    )


def test_run_without_a_prompt_is_a_chat_that_completes_files(hub, terminal, tmp_path):
    project = tmp_path / "project"
    (project / "src").mkdir(parents=True)
    (project / "src/the invoice.py").touch()
    subprocess.run(["git", "init", "-q", project], check=True)
    screen = terminal("run", "--cwd", project)
    screen.expect("idle")
    screen.type("/help\r")
    screen.expect("/hello       Greets")
    screen.type("Read @invo")
    screen.expect("invoice.py")
    screen.type("\t, not @nobody\r")
    screen.expect("Done")
    screen.type("\x04")
    assert screen.finish() == 0
    text, link = hub.received("session/prompt")[0]["params"]["prompt"]
    assert text["text"] == "Read @src/the\\ invoice.py, not @nobody"
    assert link["uri"] == (project / "src/the invoice.py").as_uri()

    screen = terminal("run")
    screen.expect("idle")
    screen.type("\x04")
    assert screen.finish() == 0
    assert len(hub.acphub("ls", "--json").stdout.splitlines()) == 1


def test_answer_still_shows_what_it_asks(terminal):
    screen = terminal("run", "--answer", steps(["ask"]))
    screen.expect("? A tool")
    screen.expect("Choose")
    screen.type("y\n")
    assert screen.finish() == 0
    assert screen.text.endswith("\nyes\n")


def test_text_typed_at_a_question_denies_it_and_run_follows_the_reason(terminal):
    screen = terminal("run", steps(["ask"], ["gate", "never"]))
    screen.expect("or type why not")
    screen.type("yy\n")
    screen.expect("or type why not")
    screen.type("Use the other file\n")
    screen.expect("Denied by cli")
    screen.expect('I denied "A tool". Use the other file')
    assert screen.finish() == 0


def test_a_live_list_follows_a_turn_and_a_terminal_sees_its_end(hub, terminal):
    hub.acphub("run", "--name", "a", "-d", steps(["gate", "go"]), check=True)
    live = terminal("ls", "--watch", "--by-project")
    live.expect("1 running")
    hub.open_gate("go")
    live.expect("● done")
    live.expect("1 unread")
    assert terminal("send", "a", steps(["exit", 1])).finish() == 1
    live.expect("  failed")
    live.type("\x03")
    assert live.finish() == 0
    assert live.raw.endswith(b"\x1b[?1049l")
