"""The limits on the files that commands read."""

import json

from tools.rig import expect

from .probe import HUGE, Probe, covers

WAN = 'site = [{name = "a"}, {name = "b"}]\n'


@covers("A context, invite")
def small_files(probe: Probe) -> None:
    rig = probe.rig
    for line in [
        "--context {} list transfers",
        "topology apply {}",
        "topology import {}",
        "agent run --dir spare --config {}",
        "agent run --dir spare --invite {}",
        "agent run --dir spare --notify-listen 127.0.0.1:4400 --notify-key-file {}",
    ]:
        probe.command("2097152 bytes", line.format("/dev/zero"))
    # Within the size, and as costly to read as can be.
    for key, line in [("site", "topology apply {}"), ("root", "agent run --dir spare --config {}")]:
        for value in ["[" * HUGE, "[" + "1," * (HUGE // 2) + "]", "[" + "{}," * (HUGE // 3) + "]"]:
            probe.command("wide.toml", line.format(rig.write("wide.toml", f"{key} = {value}")))
    sites = "".join(f'[[site]]\nname="{n}"\n' for n in range(90_000))
    probe.command("1000 sites", f"topology apply {rig.write('wan.toml', sites)}")
    graph = {"nodes": [{"id": n} for n in range(130_000)], "edges": []}
    probe.command("1000 sites", f"topology import {rig.write('wan.json', json.dumps(graph))}")
    probe.command("wan.json", f"topology import {rig.write('wan.json', '[' * HUGE)}")


@covers("A simulation")
def simulations(probe: Probe) -> None:
    rig = probe.rig
    simulate = f"simulate --topology {rig.write('wan.toml', WAN)} --requests"

    def refuses(words: str, count: int = 1, **fields: object) -> None:
        request = {"from": "a", "to": "b", "size_bytes": 1, "arrive_s": 0, "deadline_s": 1}
        lines = "".join(json.dumps(request | {"id": str(n).ljust(256)} | fields) + "\n" for n in range(count))
        expect(len(lines) <= 64 << 20, "this should be refused for what it says, and not for its size")
        probe.command(words, f"{simulate} {rig.write('requests', lines)}")

    probe.command("67108864 bytes", f"{simulate} /dev/zero")
    for count in [100_001, 190_000]:
        refuses("100000 requests", count)
    for length in [257, 60_000_000]:
        refuses("256 bytes", id="a" * length)
    refuses("10000000000", arrive_s=10**10 + 1, deadline_s=10**10 + 2)
    for count in [33, 1_000_000]:
        refuses("1 to 32 sites", to=["b"] * count)
    refuses("366 days", deadline_s=366 * 86_400 + 1)
    refuses("whole number", size_bytes=[0] * 20_000_000)
