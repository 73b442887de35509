"""The benchmark's verdicts, and what it writes into the docs."""

from xml.etree import ElementTree

from bench import publish, results
from bench.figures import at_most, better, cells, measured, within


def test_verdicts_at_and_past_each_kind_of_target():
    assert [better("", ours, "peer", 4, times=4).met for ours in (1, 1.01)] == [True, False]
    assert [within("", ours, "peer", 2, times=1.5).met for ours in (3, 3.01)] == [True, False]
    assert [at_most("", ours, 48, unit="B").met for ours in (48, 49)] == [True, False]
    assert better("", 9, "peer", 1, times=None).met is None


def test_a_figure_in_words():
    words = cells(better("chunks", 0.125, "acpremote", 1.25, times=4))
    assert words == ["chunks", "125 ms", "acpremote: 1.25 s", "10.00x faster", "4x faster", "met"]
    assert cells(better("", 2, "peer", 1, times=1))[3:] == ["2.00x as much", "no worse", "MISSED"]


def test_tables_replace_only_their_block_and_drop_empty_columns():
    figures = [measured("Work", 2**21, unit="B"), measured("Play", 1)]
    saved = {"one": results.result_of("Title.", 3, figures)}
    page = "before\n<!-- results: one absent | Wor -->\nstale\n<!-- end -->\nafter\n"
    filled = publish.with_tables(page, saved)
    assert "-->\n| Work | acphub |\n| --- | --- |\n| Work | 2.0 MiB |\n\n`python -m" in filled
    assert (filled[:7], filled[-19:]) == ("before\n", "<!-- end -->\nafter\n")
    assert publish.with_tables(filled, saved) == filled


def test_each_miss_is_shown_once():
    figures = [at_most(work, 2, limit, unit="B") for work, limit in [("A", 1), ("B", 1), ("C", 2)]]
    page = "<!-- results: one | A -->\n<!-- end -->\n<!-- misses -->\n<!-- end -->\n"
    filled = publish.with_tables(page, {"one": results.result_of("Title.", 3, figures)})
    assert [filled.count(f"| {work} |") for work in "ABC"] == [1, 1, 0]


def test_the_charts_bars_are_to_scale():
    figures = [better(work, 1, "a <peer>", 4, times=None) for work in ("`chunks`", "`burst`")]
    bars = ElementTree.fromstring(publish.chart(figures)).findall("./{*}g/{*}rect")
    assert [float(bar.get("width")) for bar in bars] == [130, 520] * 2


def test_the_docs_show_the_saved_results():
    page = publish.PAGE.read_text()
    assert publish.with_tables(page, results.load()) == page
