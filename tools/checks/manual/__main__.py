"""Checks the manual: runs its commands, and follows its links. Run it from the repository's root.

Each page runs in one bash of its own, with only loopback and an empty home directory that holds examples/.
`spanlease demo --size 20MB --keep` is running, its directory is demo/, and SPANLEASE_CONTEXT is its tenant's.

A `console` block has `$ command` lines, each followed by its output. A command goes on after a trailing backslash
and through a here-document, and must exit with 0 unless `echo $?` follows. Ids, times, sizes, rates and prices may
differ, and a line `...` stands for any lines. An `sh` block is not run, but its subcommands and flags must exist.

These comments, each on a line of its own, are hidden from readers:

  <!-- check: no demo -->          The page starts its own broker, or needs none.
  <!-- check: file NAME -->        Writes the next code block to this file.
  <!-- check: run COMMAND -->      Runs a command and ignores its output.
  <!-- check: until COMMAND -->    Repeats a command until it succeeds.
"""

import argparse
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .flags import unknown_words
from .links import broken_links, missing_from_index, source_files, stale_page_names
from .page import Fault, Page
from .run import wrong_output

BINARY = Path(os.environ.get("SPANLEASE", "target/debug/spanlease")).resolve()


def check(path: Path, update: bool) -> list[Fault]:
    started = time.monotonic()
    try:
        page = Page.read(path)
        faults = [*broken_links(page), *unknown_words(BINARY, page), *wrong_output(BINARY, page, update)]
    except Fault as fault:
        return [fault]
    if page.steps:
        took = time.monotonic() - started
        print(f"{'FAILED' if faults else 'ok':6} {path}: {len(page.steps)} commands in {took:.1f} s\n", end="")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", nargs="*", type=Path, help="only these [default: every Markdown file, and the index]")
    parser.add_argument("--update", action="store_true", help="write the real output into the pages")
    arguments = parser.parse_args()
    if not BINARY.is_file():
        sys.exit(f"{BINARY} is missing: run `cargo build`, or name another binary in SPANLEASE")

    pages = arguments.pages or [path for path in source_files() if path.suffix == ".md"]
    faults = [] if arguments.pages else [*missing_from_index(), *stale_page_names()]
    # A page spends about half of its time waiting.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0)) + 1) as pool:
        for found in pool.map(lambda path: check(path, arguments.update), pages):
            faults += found
    for fault in faults:
        print(f"\n{fault}")
    print(f"\n{len(pages)} pages, {len(faults)} faults")
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()
