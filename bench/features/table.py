"""Running a table of cases on a usual input and on a large one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from itertools import count

from bench.browser.driving import chromium, find_chromium
from bench.features.site import Filler, Site, open_site
from bench.features.ways import OnPage, Way
from bench.figures import Figure, amount, within
from bench.harness import Bench, Missing, Wrong

TIMES_AS_LARGE = 10
#: A difference below this is the scheduler's, or a frame's.
_NOISE_SECONDS = 0.02

_words = (f"word{number}x" for number in count())


class Growth(Enum):
    """How many times as long the large input may take. Each leaves some room for noise."""

    #: The work is the same at any size.
    FLAT = 1.5
    #: The work has to read or write all of the input.
    LINEAR = TIMES_AS_LARGE * 1.2


@dataclass(frozen=True)
class Case:
    work: str
    growth: Growth
    ways: Sequence[Way]
    #: Text that the output of each way has. The page's last step says what the page shows.
    shows: str = ""
    #: Untimed: before each call, and a check after it.
    before: Callable[[Site], object] = lambda site: None
    holds: Callable[[Site], object] = lambda site: True
    #: It uses up its input.
    runs_once: bool = False


@dataclass(frozen=True)
class Group:
    """Inputs of `usual` so many `things`. `store` runs before the hub starts, `set_up` after."""

    usual: int
    things: str
    set_up: Callable[[Site], object]
    cases: Sequence[Case]
    store: Filler | None = None

    def run(self, bench: Bench) -> Iterator[Figure]:
        if find_chromium() is None:
            raise Missing("Chromium is not on PATH")
        with ExitStack() as stack:
            page = stack.enter_context(chromium()).new_page()
            sites = [
                stack.enter_context(open_site(bench.folder / str(size), size, page, self.store))
                for size in (self.usual * TIMES_AS_LARGE, self.usual)
            ]
            for site in sites:
                self.set_up(site)
                site.await_index()
            for case in self.cases:
                for way in case.ways:
                    yield self._compare(bench, case, way, sites)

    def _compare(self, bench: Bench, case: Case, way: Way, sites: list[Site]) -> Figure:
        runs = replace(bench, repeats=1) if case.runs_once else bench
        times = runs.medians({site.size: partial(_time, case, way, site) for site in sites})
        large, usual = times.values()
        work = f"{case.work}, {sites[0].size:,} {self.things}: {way.name}"
        figure = within(work, large, f"of {self.usual:,}", usual, times=case.growth.value)
        if case.growth is Growth.FLAT:
            figure.target += f", or {amount(_NOISE_SECONDS, 's')} more"
            figure.met = figure.met or large <= usual + _NOISE_SECONDS
        return figure


def _time(case: Case, way: Way, site: Site) -> float:
    site.facts["word"] = next(_words)
    case.before(site)
    seconds, output = way(site)
    wanted = "" if isinstance(way, OnPage) else site.fill_in(case.shows)
    if wanted not in output or not case.holds(site):
        raise Wrong(f"{case.work}, {way.name}, size {site.size:,}: {output[-500:]!r}")
    return seconds
