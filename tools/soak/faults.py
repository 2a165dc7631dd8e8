"""The faults. Each is a context in which something is broken."""

import random
import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from tools.bench.rig import wait_for

from .world import LINKS, SITES, World

Fault = Callable[[World, random.Random], AbstractContextManager[None]]


@contextmanager
def broker_killed(world: World, _: random.Random) -> Iterator[None]:
    world.cluster.brokers[1].end()
    yield
    world.cluster.brokers[1].start()
    wait_for("the broker", lambda: world.cluster.metric(1, "database_up"))


@contextmanager
def broker_stalled(world: World, _: random.Random) -> Iterator[None]:
    leader = world.cluster.brokers[0 if world.cluster.metric(0, "leader") else 1].child
    leader.send_signal(signal.SIGSTOP)
    yield
    leader.send_signal(signal.SIGCONT)


@contextmanager
def database_crashed(world: World, _: random.Random) -> Iterator[None]:
    world.cluster.database.end(signal.SIGQUIT)
    yield
    world.cluster.database.start()
    wait_for("the database", lambda: world.cluster.sql("SELECT 1"))


@contextmanager
def agent_killed(world: World, chance: random.Random) -> Iterator[None]:
    agent = world.agents[chance.choice(["hq", "edge"])]
    world.agent_kills += 1
    agent.end()
    yield
    agent.start()
    world.agent_kills += 1


@contextmanager
def link_cut(world: World, chance: random.Random) -> Iterator[None]:
    link = chance.choice(list(LINKS))
    world.lab({"link": [link, {"cut": True}]})
    yield
    world.lab({"link": [link, {"cut": False}]})


@contextmanager
def link_lossy(world: World, chance: random.Random) -> Iterator[None]:
    link = chance.choice(list(LINKS))
    world.lab({"link": [link, {"loss": 0.05}]})
    yield
    world.lab({"link": [link, {"loss": 0}]})


@contextmanager
def controller_unwell(world: World, chance: random.Random) -> Iterator[None]:
    world.lab({"controller": chance.choice(["down", "refusing", {"slow": 1500}])})
    yield
    world.lab({"controller": "prompt"})


@contextmanager
def controller_forgetful(world: World, _: random.Random) -> Iterator[None]:
    for allocation in world.lab("status")["allocations"]:
        world.lab({"forget": allocation["id"]})
    yield


@contextmanager
def clock_stepped(world: World, chance: random.Random) -> Iterator[None]:
    """It stays wrong until it is stepped again."""
    name = chance.choice([*SITES, "broker0", "broker1"])
    most = 20 if name in SITES else 2
    world.skew(name, chance.randint(-most, most))
    yield


# The series run side by side, so a process's fault meets those of the network and of the controller.
SERIES: list[list[Fault]] = [
    [broker_killed, broker_stalled, database_crashed, agent_killed, agent_killed],
    [link_cut, link_cut, link_lossy, clock_stepped],
    [controller_unwell, controller_unwell, controller_forgetful, clock_stepped],
]


def inflict(world: World, series: list[Fault], chance: random.Random, stop: threading.Event) -> Counter[str]:
    done: Counter[str] = Counter()
    while not stop.wait(chance.uniform(4, 20)):
        fault = chance.choice(series)
        world.note(fault.__name__)
        with fault(world, chance):
            stop.wait(chance.uniform(0.5, 8))
        world.note(f"{fault.__name__} is over")
        done[fault.__name__.replace("_", " ")] += 1
    return done
