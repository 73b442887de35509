"""The Changes view."""

import re

import pytest
from playwright.sync_api import expect

from bench.browser import driving
from tests.support.repository import Repo
from tests.support.scripted_agent import steps

pytestmark = pytest.mark.lane

PHONE = {"viewport": {"width": 390, "height": 780}, "has_touch": True, "is_mobile": True}
CODE = "def add(a, b):\n    return a - b\n"


@pytest.fixture
def repo(tmp_path):
    return Repo.create(tmp_path / "shop", {"calc.py": CODE, "Makefile": "all:\n"})


def session_after(hub, repo, *commands, worktree=False):
    ours = {"worktree": worktree, "follow": False}
    params = {"cwd": str(repo.root), "mcpServers": [], "_meta": {"acphub": ours}}
    session = hub.call("session/new", params)["sessionId"]
    for command in commands:
        driving.submit(hub, session, steps(["shell", command]))
        hub.wait(session)
    return session


def press(page, name):
    page.get_by_role("dialog").get_by_role("button", name=name, exact=True).click()


@pytest.mark.parametrize("device", [{}, PHONE], ids=["desk", "phone"])
def test_comments_on_a_turns_diff_go_to_the_agent_as_one_prompt(hub, visit, repo, device):
    markup = f"echo '<img src=x>{'wide' * 80}' > '<b>{'long' * 30}.html'"
    session = session_after(hub, repo, "rm Makefile", f"perl -pi -e 's/-/+/' calc.py; {markup}")
    page = visit(f"/s/{session}", **device)
    page.get_by_role("button", name="2 files +2 −1").click()
    expect(page.locator(".changed-file")).to_have_count(2)
    expect(page.locator(".changes ins .k")).to_have_text("return")
    expect(page.locator(".changes ins").first).to_contain_text("<img src=x>")
    assert page.locator(".changes :is(img, b)").count() == 0
    assert page.locator(".changes").evaluate("(page) => page.scrollWidth <= page.clientWidth")
    page.locator(".changes ins").last.click()
    page.keyboard.type("Add a test")
    page.locator(".changes del").click()
    page.keyboard.type("Why was it so?")
    page.reload()
    expect(page.locator(".comment textarea").last).to_have_value("Add a test")
    page.get_by_role("button", name="Send 2 comments…").click()
    press(page, "Send")
    expect(page.locator(".message.agent").last).to_contain_text("Add a test")
    assert "calc.py:2\n> return a + b\nAdd a test" in hub.prompts(session)[-1]
    assert "calc.py:2 (a line that was removed)\n> return a - b\nWhy" in hub.prompts(session)[-1]


def test_undo_names_what_was_changed_since_and_can_be_redone(hub, visit, repo):
    session = session_after(hub, repo, "rm Makefile; echo 1 >> calc.py")
    repo.write({"calc.py": "mine"})
    page = visit(f"/changes/{session}")
    page.get_by_role("button", name="Undo turn 1…").click()
    press(page, "Undo")
    expect(page.locator(".conflict")).to_contain_text("calc.py")
    press(page, "Replace them too")
    expect(page.get_by_text("No files changed.")).to_be_visible()
    assert repo.status() == []
    page.get_by_role("button", name="Redo").click()
    expect(page.locator(".changed-file")).to_have_count(2)
    assert repo.read("calc.py") == "mine"


def test_a_worktree_from_new_session_to_apply_and_delete(hub, visit, repo):
    page = visit("/new")
    page.get_by_label("Folder").fill(str(repo.root))
    page.get_by_label("In a worktree").check()
    page.get_by_placeholder("Describe a task").fill(steps(["shell", "echo 1 > new"]))
    page.keyboard.press("Enter")
    page.get_by_role("link", name=re.compile("^Changes: 1 file")).click()
    assert repo.status() == []
    page.get_by_role("button", name="Apply…").click()
    press(page, "Apply")
    expect(page.locator("#toasts")).to_contain_text("Applied 1 file")
    assert repo.status() == ["?? new"]
    repo.write({"new": None})
    page.go_back()
    page.get_by_role("button", name="Session menu").click()
    page.get_by_role("button", name="Delete…").click()
    press(page, "Delete")
    expect(page.locator(".conflict")).to_contain_text("nowhere else")
    press(page, "Delete it all")
    expect(page).to_have_url(re.compile("#/$"))
    assert repo.git("branch") == "* main"


def test_a_read_only_login_only_looks(hub, visit, repo):
    session = session_after(hub, repo, "rm Makefile", worktree=True)
    page = visit(f"/changes/{session}", read_only=True)
    expect(page.locator(".changes del")).to_have_text("all:")
    assert page.locator(".changes button").count() == 0


def test_many_files_and_long_diffs_come_in_pieces(hub, visit, repo):
    command = "seq 90000 > long; mkdir d; for n in $(seq 5000); do echo $n > d/$n; done"
    page = visit(f"/changes/{session_after(hub, repo, command)}")
    expect(page.locator(".sum")).to_contain_text("5,001 files")
    rows = page.locator(".changed-file")

    def scroll_until(text):
        page.wait_for_function(
            """(text) => {
              const box = document.querySelector(".page.changes");
              box.scrollBy(0, 600);
              return box.textContent.includes(text);
            }""",
            arg=text,
        )

    scroll_until("d/1500")
    assert rows.count() < 250
    page.get_by_label("Filter files").fill("long")
    rows.locator("summary").click()
    scroll_until("700701")
    assert page.locator(".changes ins").count() < 500
    page.locator(".page.changes").evaluate("(box) => box.scrollTo(0, 0)")
    expect(page.locator(".changes ins").first).to_have_text("1")
