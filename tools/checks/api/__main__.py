"""Checks the broker against the committed spec: with a generated client, and with Schemathesis in each role."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from tools.rig import Failed, expect, running

from ..loopback import URL, Loopback, expect_isolated
from .tour import SPEC, Tour

HERE = Path(__file__).parent
PROGRAMS = Path(sys.executable).parent
PARTS = ["client", "tenant", "operator"]


def generated_client() -> None:
    with running(Loopback) as rig:
        env = os.environ | {"PATH": f"{PROGRAMS}:{os.environ['PATH']}", "PYTHONPATH": str(rig.dir)}
        flags = f"--path {SPEC.name} --meta none --fail-on-warning --output-path".split()
        generate = ["openapi-python-client", "generate", *flags, str(rig.dir / "spanlease_client")]
        expect(subprocess.call(generate, cwd=SPEC.parent, env=env) == 0, "the generator cannot use the whole spec")
        use = [sys.executable, "-B", str(HERE / "client.py"), "acme.context"]
        expect(subprocess.call(use, cwd=rig.dir, env=env, timeout=120) == 0, "the generated client failed")
        sent, arrived = ((rig.dir / path).read_bytes() for path in ["hq/samples/file", "aidc/generated/file"])
        expect(sent == arrived, "the generated client's transfer did not copy the file")
        print("The generated client's transfer has succeeded", flush=True)
        rig.expect_healthy()


def schemathesis(role: str, flags: list[str]) -> None:
    with running(Loopback) as rig:
        tour = Tour(rig)
        tour.run()
        known = {"requests": tour.requests, "kept": tour.kept, "controller_secret": tour.controller_secret}
        env = os.environ | {
            "PYTHONPATH": str(Path.cwd()),
            "PYTHONDONTWRITEBYTECODE": "1",
            "TOUR": rig.write("tour.json", json.dumps(known)),
            "TALLY": rig.write("tally", ""),
            "TOKEN": rig.tenant if role == "tenant" else rig.operator,
        }
        run = [str(PROGRAMS / "schemathesis"), "--config-file", str(HERE / "schemathesis.toml"), "run", str(SPEC)]
        status = subprocess.call([*run, "--url", URL, *flags], cwd=rig.dir, env=env)
        answers = [line.split() for line in (rig.dir / "tally").read_text().splitlines()]
        classes = Counter(f"{code[0]}xx" for _, code in answers)
        served = {name for name, code in answers if code < "400"}
        print(f"As {role}: {dict(sorted(classes.items()))}, and {len(served)} operations succeeded", flush=True)
        expect(status == 0, f"Schemathesis has found faults as {role}")
        # Had it lost its token on the way, it would have tested little but authentication.
        rig.do("GET /session", token=env["TOKEN"])
        rig.expect_healthy()


def main(args: list[str]) -> None:
    """Words that name no part go to Schemathesis."""
    expect_isolated()
    failures = []
    for part in [it for it in PARTS if it in args] or PARTS:
        try:
            if part == "client":
                generated_client()
            else:
                schemathesis(part, [it for it in args if it not in PARTS])
        except Failed as failure:
            failures.append(f"FAILED: {failure}")
    sys.exit("\n".join(failures) or None)


main(sys.argv[1:])
