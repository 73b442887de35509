"""`show --at`, and folders however they are spelled."""

import json

from acphub.protocol.events import TurnEnded, TurnStarted
from tests.search.library import answer, call, fill, json_lines, prompt, result, used


def numbered(word, count):
    return [answer(part) for n in range(count) for part in (word, f" {n}", "\n")]


async def test_show_prints_around_a_hit(hub):
    output = "\n".join(f"row {n}" if n != 50 else "the needle" for n in range(100))
    before = [TurnStarted("t", "me"), prompt("Look"), *numbered("early", 3000), call("c")]
    after = [*numbered("late", 30_000), TurnEnded("t", "end_turn")]
    await fill(hub, {"id": "s", "entries": [*before, result("c", output), *after]})
    [hit] = json_lines(hub.acphub("search", "needle", "--json", "--wait"))

    def shown(position, *more):
        done = hub.acphub("show", "s", "--at", str(position), *more)
        assert done.returncode == 0, done.stderr
        return [line.strip() for line in done.stdout.splitlines()]

    lines = shown(hit["position"])
    assert any("the needle" in line for line in lines) and {"early 2990", "late 9"} <= {*lines}
    assert len(lines) <= 100 + 2 * 22
    assert shown(2 + 3 * 1000 + 1, "-n", "2") == [f"early {n}" for n in range(998, 1003)]
    assert len(shown(2 + 3 * 1000, "-n", "100")) in (201, 202)
    assert "› Look" in shown(0) and shown(len(before) + len(after))[-1].endswith("Done")
    updates = [json.loads(line)["update"] for line in shown(hit["position"], "--json", "-n", "1")]
    assert updates == [call("c"), result("c", output), answer("late")]
    assert "The last is 99004" in hub.acphub("show", "s", "--at", "99005").stderr


async def test_a_folder_matches_however_it_is_spelled(library, tmp_path):
    real, link = tmp_path / "réal", tmp_path / "link"
    (real / "sub").mkdir(parents=True)
    link.symlink_to(real)
    folders = {
        "real": str(real),
        "slash": f"{real}/",
        "linked": str(link),
        "below": f"{link}/sub",
        "deleted": f"{link}/gone/../gone",
        "neighbour": f"{real}2",
    }
    for name, cwd in folders.items():
        await library.add(name, prompt("word"), used(1, input=1), cwd=cwd)
    for folder in (real, link, f"{link}/", f"{tmp_path}/re\u0301al"):
        hits = library.search("word", folder=str(folder))
        assert {hit.session_id for hit in hits} == folders.keys() - {"neighbour"}
    assert library.usage(folder=f"{real}/sub").total.sessions == 1
    assert library.usage(folder="/").total.sessions == len(folders)
