"""A model in two halves that talk through `forward`. The premises are site a, and the data centre is site b."""

from pathlib import Path

from tools.rig import TOOLS, TORCH, Sites, expect, running, wait_for

from .cut import expect_heavy_steps, path_cut, twin_links
from .job import EXAMPLES, Job, expect_same

PROMPTS = ["LICENSE-APACHE", "docs/internals/planner.md", "docs/internals/data-plane.md", "docs/reference/security.md"]


def serve(wan: Sites, host: str, line: str) -> Job:
    def listens() -> bool:
        server.expect_running()
        return wan.listens(host, 7101)

    server = Job(wan, host, line)
    wait_for("the server", listens, 120)
    return server


def across(wan: Sites, flags: str, server_line: str, client_line: str, *more: str) -> list[str]:
    """What the client prints while a path is cut. Each line gets its address appended."""
    near, far = f"{wan.address('a')}:7100", f"{wan.address('b1')}:7101"
    wan.as_tenant(f"forward {wan.reserve(flags)} --listen a={near} --to b={far}")
    server, before = serve(wan, "b1", f"{server_line} {far}"), wan.lab.status()
    client = Job(wan, "a1", f"{client_line} {near}", *more)
    client.wait_for_first_step()
    with path_cut(wan, client):
        lines = client.finish()
    server.finish()
    expect_heavy_steps(wan, before, len(lines))
    return lines


def split_learning(data: Path) -> None:
    """The reservation is not protected, so the broker has to move it."""
    centre, premises = (f"{TORCH} {EXAMPLES}/split_learning.py {role}" for role in ["centre", "premises"])
    with running(Sites, data, *twin_links("ab")) as wan:
        server = serve(wan, "a1", f"{centre} 127.0.0.1:7101")
        expected = Job(wan, "a1", f"{premises} 127.0.0.1:7101").finish()
        server.finish()
        first, *_, last = (float(line.split()[-1]) for line in expected)
        expect(last < first, "even without the WAN, the model does not learn")
        expect_same("the losses", across(wan, "--rate 200Mbit/s", centre, premises), expected)
        print(f"  the same losses, from {first:.3f} to {last:.3f}, on a reservation with no protection")


def inference(data: Path) -> None:
    """The tokens are compared with those of transformers' own `generate` in one process."""
    example = f"{TORCH} {EXAMPLES}/split_inference.py --model {TOOLS}/distilgpt2"
    prompts = [str(Path(name).resolve()) for name in PROMPTS]
    with running(Sites, data, *twin_links("ab")) as wan:
        expected = Job(wan, "a1", f"{example} whole", *prompts).finish()
        expect(len({line.split(maxsplit=1)[1] for line in expected}) > 1, "the tokens do not depend on the prompt")
        flags = "--rate 100Mbit/s --burst 400Mbit/s --protect"
        expect_same("the tokens", across(wan, flags, f"{example} decode", f"{example} prefill", *prompts), expected)
        print(f"  the same tokens for {len(prompts)} prompts")
