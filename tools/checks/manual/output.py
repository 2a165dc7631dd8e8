"""Compares the output that a page shows with a real one, apart from what differs from run to run."""

import re

ELLIPSIS = "..."
NUMBER = r"\d[\d,]*(?:\.\d+)?"
# Each of these counts as equal to any other, since a table has "-" in place of what is not measured yet.
VARYING = re.compile(
    "|".join(
        [
            r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b",  # an id
            r"[\w+/=-]{32,}|…",  # a hash or a key
            r"\b\d{4}-\d\d(?:-\d\d)?(?:[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z| ?[+-]\d\d:\d\d)?)?",  # a date
            r"\b\d\d:\d\d:\d\d(?:\.\d+)?",  # a time
            r"\b127\.\d+\.\d+\.\d+(?::\d+)?",  # the demo picks its addresses and ports at random
            r"\b\d+\.\d% +(?:\d+|-)(?= )",  # a path's loss, and the MTU that it has found so far
            rf"\b{NUMBER} ?(?:[kKMGTP]?i?(?:bit|B)\b(?:/s)?|%|EUR\b)",  # a size, a rate, a share or a price
            rf"\b(?:{NUMBER}(?:ms|us|[dhms]))+\b",  # a duration
            r"\b\d{5,}\b",  # a count of bytes or microseconds
            r"\b\d+ / \d+$",  # the packets that the lab has dropped each way
            r"(?<!\S)-(?!\S)",
            # Whether a path has answered yet, or a busy machine has delayed its heartbeats.
            r"\b(?:connecting|up|degraded|recovering|down),? +quic\b",
        ]
    )
)
# Whether these appear depends on how long a command waits, or on whether the binary was built with RDMA.
INCIDENTAL = re.compile(
    r"(?:scanning|scheduled|running|paused)(?:, at risk)?(?:, late)?: .*"
    r"|\d\d:\d\d:\d\d\.\d+ (?:path_changed|rate_changed|replanned|at_risk|on_track|controller_failed): .*"
    r"|no rdma  .*"
)
TOKEN = re.compile(r"\beyJ[\w.-]{20,}|(?<=#/link/)\S+")


def as_shown(raw: str, home: str) -> list[str]:
    """Output as a page has it: without colours, progress, this machine's paths or whole tokens."""
    text = TOKEN.sub("…", re.sub(r"\x1b\[[\d;]*[a-zA-Z]", "", raw)).replace(home, "~")
    return [line.rstrip() for line in text.rstrip().splitlines() if not INCIDENTAL.fullmatch(line)]


def masked(line: str) -> str:
    return " ".join(VARYING.sub("*", line).split())


def align(shown: list[str], actual: list[str]) -> list[str] | None:
    """The actual lines, with `...` in place of those that the page leaves out, or None if they differ."""
    while shown and shown[-1] == "":
        shown = shown[:-1]
    if not shown:
        return None if actual else []
    if shown[0].strip() == ELLIPSIS:
        rests = (align(shown[1:], actual[skipped:]) for skipped in range(len(actual) + 1))
        return next(([shown[0], *rest] for rest in rests if rest is not None), None)
    if not actual or masked(shown[0]) != masked(actual[0]):
        return None
    rest = align(shown[1:], actual[1:])
    return None if rest is None else [actual[0], *rest]
