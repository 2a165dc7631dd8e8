"""Fails if sibling Rust modules import each other, directly or through others.

usage: python3 -m tools.checks.import_cycles [DIRECTORY]

A module counts with all its descendants, and a name that is re-exported counts for the module that defines it.
Tests are left out, and so are imports between a module and its parent.
"""

import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

Name = tuple[str, ...]
COMMENT = r"//[^\n]*|/\*.*?\*/"
LITERAL = r"""\bb?r(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'"""
TEST_ONLY = re.compile(r"#\[cfg\((?:all\()?test\b[^\]]*\]\s*(?:#\[[^\]]*\]\s*)*(?:pub\S* )?(?:mod|use|impl|fn)\b[^;{]*")
USE = re.compile(r"\buse\s+([^;]+);")


@dataclass
class Module:
    file: Path
    items: set[str]
    # What each `use` binds, and every path that the code names.
    imports: dict[str, Name] = field(default_factory=dict)
    globs: list[Name] = field(default_factory=list)
    paths: set[Name] = field(default_factory=set)


def item_end(code: str, start: int) -> int:
    """Where an item ends whose `;` or `{` is at `start`."""
    depth = 0
    for mark in re.finditer("[;{}]", code[start:]):
        depth += {"{": 1, "}": -1, ";": 0}[mark[0]]
        if depth == 0:
            return start + mark.end()
    return len(code)


def read(file: Path) -> str:
    code = re.sub(f"{COMMENT}|{LITERAL}", " ", file.read_text(), flags=re.DOTALL)
    while found := TEST_ONLY.search(code):
        code = code[: found.start()] + code[item_end(code, found.end()) :]
    return code


def expand(tree: str) -> Iterator[tuple[Name, str]]:
    """The paths of a `use` tree such as `a::{b, c::d as e}`, each with the name that it binds."""
    prefixes: list[list[str]] = [[]]
    words: list[str] = []
    for token in [*re.findall(r"\w+|[*{},]", tree), ","]:
        if token == "{":
            prefixes.append(prefixes[-1] + words)
        elif token not in ",}":
            words.append(token)
            continue
        elif words:
            path = prefixes[-1] + [word for word in words if word != "self" or len(prefixes) == 1]
            yield tuple(path[:-2] if "as" in path else path), path[-1]
        if token == "}":
            prefixes.pop()
        words = []


def load(name: Name, file: Path, code: str, directory: Path) -> Iterator[tuple[Name, Module]]:
    while found := re.search(r"\bmod (\w+)\s*([;{])", code):
        child, end = found[1], item_end(code, found.start(2))
        if found[2] == "{":
            yield from load((*name, child), file, code[found.end() : end], directory / child)
        else:
            for own in filter(Path.exists, [directory / f"{child}.rs", directory / child / "mod.rs"]):
                yield from load((*name, child), own, read(own), directory / child)
        code = code[: found.start()] + code[end:]
    module = Module(file, set(re.findall(r"\b(?:struct|enum|trait|type|fn|const|static) (\w+)", code)))
    for path, bound in (it for tree in USE.findall(code) for it in expand(tree)):
        module.paths.add(path)
        if bound == "*":
            module.globs.append(path[:-1])
        else:
            module.imports[bound] = path
    module.paths.update(tuple(it.split("::")) for it in re.findall(r"\b\w+(?:::\w+)+", USE.sub("", code)))
    if module.globs:
        module.paths.update((word,) for word in re.findall(r"\b[A-Z]\w+", code))
    yield name, module


def owner(crate: dict[Name, Module], at: Name, path: Name, seen: frozenset[Name] = frozenset()) -> Name | None:
    """The module that defines what `path` names in module `at`, or None if this crate does not."""
    if not path or path == ("*",):
        return at
    first, rest, key = path[0], path[1:], (*at, path[0])
    if (next_module := {"crate": (), "self": at, "super": at[:-1]}.get(first, key)) in crate:
        return owner(crate, next_module, rest, seen)
    if key in seen:
        return None
    module, seen = crate[at], seen | {key}
    if first in module.items and first not in module.imports:
        return at
    sources = [module.imports[first]] if first in module.imports else [(*glob, first) for glob in module.globs]
    return next((found for it in sources if (found := owner(crate, at, it + rest, seen)) is not None), None)


def cycles(root: Path) -> Iterator[str]:
    crate = dict(load((), root, read(root), root.parent))
    edges: dict[Name, dict[Name, str]] = defaultdict(dict)
    for name, module in crate.items():
        for path in sorted(module.paths):
            target = owner(crate, name, path) or ()
            depth = next((n for n, (one, other) in enumerate(zip(name, target, strict=False), 1) if one != other), 0)
            if depth:
                edges[name[:depth]].setdefault(target[:depth], f"{module.file} uses {'::'.join(path)}")
    while True:
        try:
            TopologicalSorter(edges).prepare()
            return
        except CycleError as error:
            cycle = error.args[1][::-1]
            reasons = [edges[user].pop(used) for user, used in pairwise(cycle)]
            yield "\n  ".join([" -> ".join("::".join(name) for name in cycle), *reasons])


def main(directory: str = ".") -> None:
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*src/lib.rs", "*src/main.rs"]
    roots = [Path(directory, it) for it in subprocess.check_output(listing, cwd=directory, text=True).split()]
    if not roots:
        sys.exit(f"there is no crate in {directory}")
    found = [f"Import cycle: {cycle}" for root in roots if root.exists() for cycle in cycles(root)]
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main(*sys.argv[1:])
