"""How well the planner's forecast of other traffic holds on Abilene, against taking the last hour for the future."""

import heapq
import math
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from xml.etree import ElementTree

from .table import Row, run_table

COMMAND = "make bench-forecast"
MODEL = "target/debug/examples/forecast"
TOPOLOGY, MATRICES = "abilene.xml", "demandMatrix-*.xml"
QUANTILE = 0.9
DAY, WEEK, FIRST_MONDAY = 24, 168, 96
WINDOWS, WINDOW_DELAYS = (4, 8, 12), (0, 4, 8, 12)

# Times are hours since 1970, and rates are Mbit/s.
Hop = tuple[str, str]


@dataclass(frozen=True)
class Link:
    capacity: float
    traffic: dict[int, float]


@dataclass(frozen=True)
class Trial:
    """One hour of one link, planned at `now`. The hour that begins at `now` is 1 ahead."""

    now: int
    ahead: int
    actual: float
    forecast: float
    last: float


Planned = list[tuple[Trial, float]]


def field(element: ElementTree.Element, name: str) -> str:
    text = element.findtext(f".//{{*}}{name}")
    if text is None:
        raise RuntimeError(f"{element.tag} has no {name}")
    return text


def ends(element: ElementTree.Element) -> Hop:
    return field(element, "source"), field(element, "target")


def shortest_paths(network: ElementTree.Element) -> dict[Hop, list[Hop]]:
    """By great-circle distance, for each pair of sites."""
    places = {}
    for node in network.iterfind(".//{*}node"):
        east, north = (math.radians(float(field(node, axis))) for axis in "xy")
        places[node.attrib["id"]] = math.cos(north) * math.cos(east), math.cos(north) * math.sin(east), math.sin(north)
    neighbours: dict[str, dict[str, float]] = defaultdict(dict)
    for a, b in map(ends, network.iterfind(".//{*}link")):
        neighbours[a][b] = neighbours[b][a] = 2 * math.asin(math.dist(places[a], places[b]) / 2)
    paths = {}
    for source in places:
        frontier = [(0.0, [source])]
        while frontier:
            length, sites = heapq.heappop(frontier)
            if (source, sites[-1]) not in paths:
                paths[source, sites[-1]] = list(pairwise(sites))
                for site, distance in neighbours[sites[-1]].items():
                    heapq.heappush(frontier, (length + distance, [*sites, site]))
    return paths


def read_links(trace: Path) -> list[Link]:
    """Each link's mean rate in each hour, in the direction that was busier."""
    network = ElementTree.parse(trace / TOPOLOGY).getroot()
    paths = shortest_paths(network)
    loads: dict[int, list[dict[Hop, float]]] = defaultdict(list)
    for file in sorted(trace.glob(MATRICES)):
        matrix = ElementTree.parse(file).getroot()
        load: dict[Hop, float] = defaultdict(float)
        for demand in matrix.iterfind(".//{*}demand"):
            rate = float(field(demand, "demandValue"))
            for hop in paths[ends(demand)]:
                load[hop] += rate
        # An empty matrix is a gap in the measurements, not an idle network.
        if load:
            start = datetime.strptime(field(matrix, "time") + "Z", "%Y%m%d-%H%M%z")
            loads[int(start.timestamp()) // 3600].append(load)
    links = []
    for link in network.iterfind(".//{*}link"):
        a, b = ends(link)
        traffic = {hour: max(fmean(it[hop] for it in loads[hour]) for hop in [(a, b), (b, a)]) for hour in loads}
        links.append(Link(float(field(link, "capacity")), traffic))
    return links


def learn(link: Link, before: int) -> list[float]:
    """The planner's own forecast for the hours of the week, or none if it has too little history."""
    history = "".join(f"{hour * 3600} {round(rate * 1e6)}\n" for hour, rate in link.traffic.items() if hour < before)
    return [int(rate) / 1e6 for rate in subprocess.check_output([MODEL], input=history, text=True).split()]


def trials_of(link: Link) -> list[Trial]:
    """Plans the next day at every hour, with a forecast that has seen nothing since midnight."""
    weeks = {day: learn(link, before=day * DAY) for day in {hour // DAY for hour in link.traffic}}
    return [
        Trial(now, hour - now + 1, link.traffic[hour], week[(hour - FIRST_MONDAY) % WEEK], link.traffic[now - 1])
        for now in link.traffic
        if now - 1 in link.traffic and (week := weeks[now // DAY])
        for hour in range(now, now + DAY)
        if hour in link.traffic
    ]


def exceeded(planned: Planned) -> float:
    # Without the tolerance, rounding would decide the very hour that a margin was tuned to cover.
    return fmean(trial.actual > plan + 1e-6 for trial, plan in planned)


def unplanned(planned: Planned) -> float:
    return fmean(max(plan - trial.actual, 0) for trial, plan in planned)


def pinball(planned: Planned) -> float:
    return fmean(max(QUANTILE * (it.actual - plan), (1 - QUANTILE) * (plan - it.actual)) for it, plan in planned)


def with_margin(trials: Sequence[Trial]) -> Planned:
    """Persistence on one link, with the margin that is exceeded exactly as often as the forecast in these trials.

    The margin is chosen with hindsight, as a rate or as a factor, whichever leaves less capacity unplanned.
    """
    covered = max(sum(it.actual <= it.forecast for it in trials), 1)
    extra = sorted(it.actual - it.last for it in trials)[covered - 1]
    choices = [[(it, max(it.last + extra, 0)) for it in trials]]
    if all(it.last > 0 for it in trials):
        factor = sorted(it.actual / it.last for it in trials)[covered - 1]
        choices.append([(it, it.last * factor) for it in trials])
    return min(choices, key=unplanned)


def plans(trials: Sequence[Trial]) -> tuple[Planned, Planned, Planned]:
    return [(it, it.forecast) for it in trials], [(it, it.last) for it in trials], with_margin(trials)


def promises_kept(link: Link, planned: Planned) -> Iterator[bool]:
    """For each window, whether the capacity that was really free carried all that was planned to be."""
    surplus: dict[int, dict[int, float]] = defaultdict(dict)
    for trial, plan in planned:
        surplus[trial.now][trial.ahead] = min(plan, link.capacity) - min(trial.actual, link.capacity)
    windows = [range(delay + 1, delay + length + 1) for length in WINDOWS for delay in WINDOW_DELAYS]
    for hours in surplus.values():
        for window in windows:
            if all(ahead in hours for ahead in window):
                yield sum(hours[ahead] for ahead in window) >= 0


def row(case: str, figures: Sequence[float], shown: str, target: str, met: bool) -> Row:
    """The figures are in the order of `plans`."""
    forecast, persistence, margin = map(shown.format, figures)
    return Row(case, forecast, f"persistence: {persistence}; with a margin: {margin}", target, met)


def pooled(by_link: Sequence[Sequence[Planned]]) -> list[Planned]:
    return [[hour for planned in method for hour in planned] for method in zip(*by_link, strict=True)]


def pinball_row(ahead: str, methods: Sequence[Planned]) -> Row:
    losses = [pinball(planned) for planned in methods]
    case = f"Pinball loss at {QUANTILE}, {ahead} ahead"
    return row(case, losses, "{:.1f} Mbit/s", "less than both", losses[0] < min(losses[1:]))


def held_out(trace: Path) -> Iterator[Row]:
    links = read_links(trace)
    trials = [trials_of(link) for link in links]
    if not all(trials):
        sys.exit(f"{trace} is too short: the forecast needs a week of history before its first day")
    days = len({it.now // DAY for it in trials[0]})
    mean = fmean(it.actual for of_link in trials for it in of_link)
    yield Row(f"Mean other traffic on {len(links)} links over {days} held-out days", f"{mean:.0f} Mbit/s", "", "", None)

    by_link = [plans(of_link) for of_link in trials]
    methods = pooled(by_link)
    wrong = [exceeded(planned) for planned in methods]
    case = "Hours in which other traffic exceeded the plan, 1 to 24 hours ahead"
    yield row(case, wrong, "{:.1%}", "fewer than persistence", wrong[0] < wrong[1])

    idle = [unplanned(planned) for planned in methods]
    case = "Free capacity left unplanned on a link, 1 to 24 hours ahead"
    yield row(case, idle, "{:.0f} Mbit/s", "less than with a margin", idle[0] < idle[2])

    kept = [
        fmean(it for link, planned in zip(links, method, strict=True) for it in promises_kept(link, planned))
        for method in zip(*by_link, strict=True)
    ]
    yield row("Promises of 4 to 12 hours that were kept", kept, "{:.1%}", "more than both", kept[0] > max(kept[1:]))

    yield pinball_row("1 to 24 hours", methods)
    for ahead, label in {1: "1 hour", 4: "4 hours", 12: "12 hours", 24: "24 hours"}.items():
        yield pinball_row(label, pooled([plans([it for it in of_link if it.ahead == ahead]) for of_link in trials]))


def main(trace: str = "") -> None:
    if not Path(trace, TOPOLOGY).exists() or not any(Path(trace).glob(MATRICES)):
        sys.exit(f"usage: {COMMAND} TRACE=DIR, with SNDlib's {TOPOLOGY} and its {MATRICES} in DIR")
    run_table(COMMAND, [held_out], Path(trace), publishes=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
