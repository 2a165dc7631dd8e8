"""examples/publish_checkpoints.py with real PyTorch."""

import os
import re
from pathlib import Path

from tools.rig import TORCH, expect

from .service import Service

EXAMPLE = Path("examples/publish_checkpoints.py").resolve()


def training(service: Service) -> None:
    # A file is in the way of one checkpoint at one site, which must stop neither the training nor the later ones.
    service.write("oslo/models/step-20", "in the way")
    output = service.run("", f"{TORCH} {EXAMPLE} hq/run hq:/run aidc:/models oslo:/models --steps 45")
    print(*(f"  {line}" for line in output.splitlines()), sep="\n")
    expect(re.search("not published: .* 1 of 2 destinations did not succeed: oslo", output), "the failure is not told")
    for site in ("aidc", "oslo"):
        models = service.dir / site / "models"
        kept = sorted(path.name for path in models.glob("step-*") if path.is_dir())
        expect(kept == ["step-40", "step-45"] and os.readlink(models / "latest") == "step-45", f"{site} has {kept}")
        expect(
            service.files(models / "step-45") == service.files("hq/run/step-45"), f"the checkpoint at {site} differs"
        )
    sent = dict(re.findall(r"published (\S+): (\d+) of", output))
    expect(int(sent["step-45"]) < int(sent["step-10"]) * 0.75, f"the base has saved too little: {sent}")
