"""The same two hosts as `Wan`, joined by a bare veth pair, so that no emulator takes a part of the processors."""

from .wan import Wan


class Veth(Wan):
    """The link's rate is only what the broker may book. It has no delay, no loss and no controller."""

    def _connect(self) -> None:
        self.run("a", f"ip link add link1 type veth peer name link1 netns {self.hosts['b']}")
        for host, number in [("a", 1), ("b", 2)]:
            self.run(host, f"ip addr add 10.77.1.{number}/24 dev link1")
            self.run(host, "ip link set link1 up")

    def _describe_links(self) -> None:
        self.set_capacities([link.mbit for link in self.links], controller=None)

    def _agent_flags(self, site: str) -> str:
        return ""

    def wait_for_release(self) -> None:
        pass

    def set_mtu(self, mtu: int) -> None:
        for host in self.sites:
            self.run(host, f"ip link set link1 mtu {mtu}")
