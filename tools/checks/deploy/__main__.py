"""python3 -m tools.checks.deploy [CASE...]"""

import os
import subprocess
import sys

from tools.rig import check_usage

from . import chart, image, monitoring
from .sandbox import Sandbox

CASES = {"image": image.check, "chart": chart.check, "monitoring": monitoring.check}


def main(names: list[str]) -> None:
    check_usage("make check-deploy", CASES, names, root=True)
    # In namespaces of its own a case can use the shipped ports and paths, reaches nothing outside, and leaves nothing.
    if os.getpid() == 1 and len(names) == 1:
        with Sandbox.open() as sandbox:
            CASES[names[0]](sandbox)
        return
    for name in names or CASES:
        unshare = ["unshare", "--mount", "--net", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
        if subprocess.run([*unshare, sys.executable, "-B", "-u", "-m", __package__, name], check=False).returncode:
            sys.exit(f"== {name} failed")
        print(f"== {name} passed")


main(sys.argv[1:])
