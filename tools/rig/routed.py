"""Any number of sites on the lab's links, which route each other's packets by the shortest way. No link has a controller."""

from .wan import Wan


class Routed(Wan):
    """Each agent but that of a writes to the directory of its site's name in `out`."""

    def address(self, site: str) -> str:
        return f"10.88.0.{1 + self.sites.index(site)}"

    def _connect(self) -> None:
        super()._connect()
        for site in self.sites:
            self.run(site, "sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.all.rp_filter=0")
            self.run(site, f"ip addr add {self.address(site)}/32 dev lo")
        for site in self.sites:
            for other, n in self._first_links(site).items():
                route = f"dev link{n} src {self.address(site)} congctl bbr"
                far = [
                    self._on_link(other, m)
                    for m, link in enumerate(self.links, 1)
                    if site not in link.between and other in link.between
                ]
                for address in [self.address(other), *far]:
                    self.run(site, f"ip route add {address}/32 {route}")

    def _on_link(self, site: str, n: int) -> str:
        return f"10.77.{n}.{1 + self.links[n - 1].between.index(site)}"

    def facing(self, site: str, other: str) -> str:
        """The site's address on the link by which the other's packets arrive."""
        return self._on_link(site, self._first_links(site)[other])

    def _first_links(self, site: str) -> dict[str, int]:
        """For each other site, the number of the link by which the shortest way there begins."""
        reached = {site: (0.0, 0)}
        ways = [(n, link, ends) for n, link in enumerate(self.links, 1) for ends in (link.between, link.between[::-1])]
        while len(reached) < len(self.sites):
            rtt, first, new = min(
                (reached[near][0] + link.rtt_ms, reached[near][1] or n, far)
                for n, link, (near, far) in ways
                if near in reached and far not in reached
            )
            reached[new] = (rtt, first)
        return {other: first for other, (_, first) in reached.items() if other != site}

    def _describe_links(self) -> None:
        self.set_capacities([link.mbit for link in self.links], controller=None)

    def _start_agents(self) -> None:
        for site in self.sites:
            self.invite(site, site)
            (root := self.data if site == "a" else self.out / site).mkdir(exist_ok=True)
            self.start_agent(site, f"--root {root} --advertise {self.address(site)} {self.flags}", site, self.env)
