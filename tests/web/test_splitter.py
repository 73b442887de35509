import random
import re
from html import unescape

import pytest

from acphub.web.render.markdown import section_html
from acphub.web.render.splitter import HARD_LIMIT, Splitter, fenced_code


def split(*deltas):
    splitter = Splitter()
    return [*(section for delta in deltas for section in splitter.feed(delta)), splitter.tail]


def shown_code(sections):
    html = "".join(map(section_html, sections))
    blocks = re.findall(r"<pre><code>(.*?)</code></pre>", html, re.S)
    return unescape(re.sub(r"<[^>]+>", "", "".join(blocks)))


@pytest.mark.parametrize("seed", range(30))
def test_cuts_are_short_lose_nothing_and_ignore_delivery(seed):
    rng = random.Random(seed)
    parts = ["word ", "\n", "\n\n", "```py\n", "```\n", "~~~~\n", "| a |\n|-|\n", "x" * 900, "\r\n"]
    text = "".join(rng.choices(parts, k=600))
    cuts = sorted(rng.sample(range(len(text)), 300))
    sections = split(text)
    assert split(*(text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))) == sections
    assert "".join(section.text for section in sections) == text
    assert max(len(section.text) for section in sections) <= HARD_LIMIT


@pytest.mark.parametrize(
    ("opening", "indent", "closing"),
    [
        ("```python\n", "", "```\n"),
        ("```python\n", "", ""),
        ("~~~~ python title\n", "", "~~~~~\n"),
        ("1. Step\n\n   ```python\n", "   ", "   ```\n"),
        ("- ```python\n", "  ", "  ```\n"),
    ],
)
def test_a_long_fence_stays_code_to_its_end(opening, indent, closing):
    lines = [f"# *{n}* <b>\n" if n % 50 else "\n" for n in range(1, 3000)]
    after = "\n**after**\n" if closing else ""
    sections = split(
        f"Intro\n\n{opening}{''.join(indent + line for line in lines)}{closing}{after}"
    )
    assert len(sections) > 5
    assert shown_code(sections) == fenced_code(sections, 3) == "".join(lines)
    assert ("<strong>after</strong>" in section_html(sections[-1])) == bool(closing)


def test_a_shorter_fence_inside_a_fence_is_code():
    code = "```js\nlet a\n```\n" * 600
    assert shown_code(split(f"````md\n{code}````\n")) == code


@pytest.mark.parametrize("intro", ["Intro\n\n", "### Results\n", "| x |\n|-|\n| y |\n# Next\n"])
def test_a_long_table_keeps_its_header(intro):
    sections = split(f"{intro}| a | b |\n| - | -: |\n" + "| one | two |\n" * 1000)
    html = "".join(map(section_html, sections))
    assert html.count("<td>one</td>") == 1000
    assert html.count("<th>a</th>") == len(sections) > 1


def test_what_follows_a_table_gets_no_header():
    html = "".join(map(section_html, split("| a |\n|-|\n| b |\n" + "- an item\n" * 1000)))
    assert html.count("<table>") == 1 and html.count("<li>") == 1000


def test_a_long_nested_list_stays_a_list():
    sections = split("".join(f"- Item {n}\n    - first\n    - second\n" for n in range(900)))
    html = "".join(map(section_html, sections))
    assert len(sections) > 5 and html.count("<li>") == 2700 and "<pre>" not in html
