"""The faults. Each is a context in which something is broken."""

import random
import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from tools.rig import wait_for

from .cluster import LINKS, SITES, SoakCluster

Fault = Callable[[SoakCluster, random.Random], AbstractContextManager[None]]


@contextmanager
def broker_killed(cluster: SoakCluster, _: random.Random) -> Iterator[None]:
    cluster.brokers[1].end()
    yield
    cluster.restart_broker(1)


@contextmanager
def broker_stalled(cluster: SoakCluster, _: random.Random) -> Iterator[None]:
    leader = cluster.brokers[cluster.leader()].child
    leader.send_signal(signal.SIGSTOP)
    yield
    leader.send_signal(signal.SIGCONT)


@contextmanager
def database_crashed(cluster: SoakCluster, _: random.Random) -> Iterator[None]:
    cluster.database.end(signal.SIGQUIT)
    yield
    cluster.database.start()
    wait_for("the database", lambda: cluster.sql("SELECT 1"))


@contextmanager
def agent_killed(cluster: SoakCluster, rng: random.Random) -> Iterator[None]:
    agent = cluster.agents[rng.choice(["hq", "edge"])]
    cluster.agent_kills += 1
    agent.end()
    yield
    agent.start()
    cluster.agent_kills += 1


@contextmanager
def link_cut(cluster: SoakCluster, rng: random.Random) -> Iterator[None]:
    link = rng.choice(list(LINKS))
    cluster.lab.change(link, cut=True)
    yield
    cluster.lab.change(link, cut=False)


@contextmanager
def link_lossy(cluster: SoakCluster, rng: random.Random) -> Iterator[None]:
    link = rng.choice(list(LINKS))
    cluster.lab.change(link, loss=0.05)
    yield
    cluster.lab.change(link, loss=0)


@contextmanager
def controller_failing(cluster: SoakCluster, rng: random.Random) -> Iterator[None]:
    cluster.lab.send({"controller": rng.choice(["down", "refusing", {"slow": 1500}])})
    yield
    cluster.lab.send({"controller": "prompt"})


@contextmanager
def controller_lost_state(cluster: SoakCluster, _: random.Random) -> Iterator[None]:
    for allocation in cluster.lab.status()["allocations"]:
        cluster.lab.send({"forget": allocation["id"]})
    yield


@contextmanager
def clock_stepped(cluster: SoakCluster, rng: random.Random) -> Iterator[None]:
    """It stays wrong until it is stepped again."""
    name = rng.choice([*SITES, "broker0", "broker1"])
    most = 20 if name in SITES else 2
    cluster.skew(name, rng.randint(-most, most))
    yield


# The series run side by side, so a process's fault meets those of the network and of the controller.
SERIES: list[list[Fault]] = [
    [broker_killed, broker_stalled, database_crashed, agent_killed, agent_killed],
    [link_cut, link_cut, link_lossy, clock_stepped],
    [controller_failing, controller_failing, controller_lost_state, clock_stepped],
]


def inject(cluster: SoakCluster, series: list[Fault], rng: random.Random, stop: threading.Event) -> Counter[str]:
    done: Counter[str] = Counter()
    while not stop.wait(rng.uniform(4, 20)):
        fault = rng.choice(series)
        cluster.note(fault.__name__)
        with fault(cluster, rng):
            stop.wait(rng.uniform(0.5, 8))
        cluster.note(f"{fault.__name__} is over")
        done[fault.__name__.replace("_", " ")] += 1
    return done
