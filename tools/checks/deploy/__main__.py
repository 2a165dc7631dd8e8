"""python3 -m tools.checks.deploy [CASE...]"""

import os
import subprocess
import sys

from . import chart, image, monitoring
from .place import Place

CASES = {"image": image.check, "chart": chart.check, "monitoring": monitoring.check}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(CASES):
        sys.exit(f"the cases are {', '.join(CASES)}, not {', '.join(unknown)}")
    if os.geteuid() != 0:
        sys.exit("these checks need root, to make namespaces")
    # In namespaces of its own a case can use the shipped ports and paths, reaches nothing outside, and leaves nothing.
    if os.getpid() == 1 and len(names) == 1:
        with Place.open() as place:
            CASES[names[0]](place)
        return
    for name in names or CASES:
        unshare = ["unshare", "--mount", "--net", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
        if subprocess.run([*unshare, sys.executable, "-B", "-u", "-m", __package__, name], check=False).returncode:
            sys.exit(f"== {name} failed")
        print(f"== {name} passed")


main(sys.argv[1:])
