"""Checks the `spanlease` commands that cannot be run against what `--help` lists."""

import re
import shlex
import subprocess
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from pathlib import Path

from .page import Fault, Page

# What may come before the program: variables, sudo, timeout, and `kubectl exec ... --` with its like.
PREFIX = re.compile(r"(\w+=\S* |sudo (-u \S+ )?|timeout \S+ |ip netns exec \S+ |.* -- )*")


@cache
def usage(binary: Path, command: tuple[str, ...]) -> tuple[set[str], set[str]]:
    """The subcommands and the flags of a command."""
    text = subprocess.check_output([binary, *command, "--help"], text=True)
    listed = re.search(r"^Commands:\n((?:  .*\n)+)", text, re.MULTILINE)
    subcommands = re.findall(r"^  (\S+)", listed[1] if listed else "", re.MULTILINE)
    flags = re.findall(r"^ {2,6}(?:(-\w), )?(--[\w-]+)", text, re.MULTILINE)
    return set(subcommands), {flag for pair in flags for flag in pair if flag}


def invocations(line: str) -> Iterator[list[str]]:
    """The arguments of each `spanlease` in a line of shell."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        tokens = list(lexer)
    except ValueError:
        # A quoted string goes on in the next line.
        tokens = line.split()
    for _, group in groupby(tokens, lambda token: set(token) <= set("();<>|&")):
        words = list(group)
        for at, word in enumerate(words):
            if Path(word).name == "spanlease" and PREFIX.fullmatch("".join(f"{it} " for it in words[:at])):
                yield words[at + 1 :]
                break


def first_unknown(binary: Path, arguments: list[str]) -> str | None:
    command: tuple[str, ...] = ()
    for before, word in zip(["", *arguments], arguments, strict=False):
        if word == "--":
            break
        subcommands, flags = usage(binary, command)
        if re.match(r"--?[a-zA-Z]", word):
            if word.partition("=")[0] not in flags:
                return word
        elif word in subcommands:
            command += (word,)
        elif subcommands and before != "--context" and word.islower():
            return word
    return None


def unknown_words(binary: Path, page: Page) -> Iterator[Fault]:
    for start, snippet in page.snippets:
        for line in snippet.replace("\\\n", " ").splitlines():
            for arguments in invocations(line):
                if word := first_unknown(binary, arguments):
                    yield Fault(page.path, start, f"`{word}` is unknown in: {line.strip()}")
