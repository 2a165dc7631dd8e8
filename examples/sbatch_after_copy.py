"""Submits a Slurm job that starts only when its data has arrived, and prints the job's id.

usage: sbatch_after_copy.py hq:/samples aidc:/samples --within 3h -- --gres=gpu:8 train.sbatch

What follows -- goes to sbatch. The job is held, so it takes no node while the data travels. A second job, the gate, waits
on one CPU, and then releases it, or cancels it if the copy has not succeeded. The gate's node needs this script, this
Python and the context file at the same paths, and has to reach the broker.
"""

import argparse
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import spanlease


def sbatch(*words: str) -> str:
    return subprocess.check_output(["sbatch", "--parsable", *words], text=True).strip().partition(";")[0]


def gate(transfer: str, job: str) -> None:
    """If the gate itself is killed, the job stays held."""
    try:
        spanlease.wait(transfer, progress=True)
    except spanlease.Error:
        subprocess.run(["scancel", job], check=True)
        raise
    subprocess.run(["scontrol", "release", job], check=True)


def submit(words: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("destination")
    parser.add_argument("--within", help="the copy's deadline, such as 3h")
    parser.add_argument("--max-rate", help="such as 2Gbit/s")
    parser.add_argument("--gate", default="", help="sbatch's flags for the gate, as in --gate='-p cpu -t 4:00:00'")
    split = words.index("--") if "--" in words else len(words)
    args, for_sbatch = parser.parse_args(words[:split]), words[split + 1 :]
    if not for_sbatch:
        parser.error("give sbatch's arguments after --")

    # If a step fails, those before it are undone.
    with ExitStack() as undo:
        job = sbatch("--hold", *for_sbatch)
        undo.callback(subprocess.run, ["scancel", job])
        transfer = spanlease.submit(
            args.source, args.destination, within=args.within, max_rate=args.max_rate, labels={"slurm-job": job}
        )
        undo.callback(spanlease.cancel, transfer)
        command = shlex.join([sys.executable, str(Path(__file__).resolve()), "--as-gate", transfer["id"], job])
        sbatch(f"--job-name=gate-{job}", f"--output=gate-{job}.out", *shlex.split(args.gate), "--wrap", command)
        undo.pop_all()
    print(f"job {job} is held until transfer {transfer['id']} has succeeded", file=sys.stderr)
    print(job)


try:
    if sys.argv[1:2] == ["--as-gate"]:
        gate(*sys.argv[2:])
    else:
        submit(sys.argv[1:])
except spanlease.Error as error:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(error.exit_code)
except subprocess.CalledProcessError as error:
    sys.exit(f"error: {error.cmd[0]} has failed")
