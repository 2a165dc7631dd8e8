"""Reads a Markdown page: its headings, its links, and the steps that the check runs."""

import re
from dataclasses import dataclass, field
from pathlib import Path

FENCE = re.compile(r"\s*```(\w*)")
DIRECTIVE = re.compile(r"<!-- check: (no demo|run|until|file)(?: (.+))? -->")
HERE_DOCUMENT = re.compile(r"(?<!<)<<-?\s*['\"]?(\w+)")
CODE_SPAN = re.compile(r"`([^`]+)`")
LINK = re.compile(r"\]\(([^)\s]+)\)")


class Fault(Exception):
    """Something wrong at a line of a page."""

    def __init__(self, path: Path, line: int, what: str) -> None:
        super().__init__(f"{path}:{line + 1}: {what}")


@dataclass
class Step:
    """A command to run. `shown` holds the numbers of the lines with its output, and is None for a hidden step."""

    line: int
    command: str
    shown: range | None = None
    repeat_until_success: bool = False


@dataclass
class Page:
    """`snippets` are the commands that are not run: those in `sh` blocks, and those quoted in the text."""

    path: Path
    lines: list[str]
    needs_demo: bool = True
    steps: list[Step] = field(default_factory=list)
    snippets: list[tuple[int, str]] = field(default_factory=list)
    links: list[tuple[int, str]] = field(default_factory=list)
    anchors: set[str] = field(default_factory=set)

    @classmethod
    def read(cls, path: Path) -> "Page":
        page = cls(path, path.read_text().splitlines())
        at = 0
        while at < len(page.lines):
            if fence := FENCE.match(page.lines[at]):
                body = page._block_after(at)
                if fence[1] == "console":
                    page._read_console(body)
                elif fence[1] == "sh":
                    page.snippets.append((body.start, "\n".join(page.text(body))))
                at = body.stop
            elif page.lines[at].startswith("<!-- check"):
                page._read_directive(at)
            else:
                page._read_prose(at)
            at += 1
        return page

    def text(self, lines: range) -> list[str]:
        return self.lines[lines.start : lines.stop]

    def _block_after(self, start: int) -> range:
        fences = [at for at in range(start, len(self.lines)) if FENCE.match(self.lines[at])]
        if len(fences) < 2:
            raise Fault(self.path, start, "a closed code block must follow")
        return range(fences[0] + 1, fences[1])

    def _read_console(self, body: range) -> None:
        at = body.start
        while at < body.stop:
            if not self.lines[at].startswith("$ "):
                raise Fault(self.path, at, "a console block starts with `$ `, and is not indented")
            first = at
            while self.lines[at].endswith("\\") and at + 1 < body.stop:
                at += 1
            if document := HERE_DOCUMENT.search("\n".join(self.lines[first : at + 1])):
                while self.lines[at] != document[1] and at + 1 < body.stop:
                    at += 1
            output = at = at + 1
            while at < body.stop and not self.lines[at].startswith("$ "):
                at += 1
            self.steps.append(Step(first, "\n".join(self.lines[first:output])[2:], range(output, at)))

    def _read_directive(self, at: int) -> None:
        directive = DIRECTIVE.fullmatch(self.lines[at])
        if not directive or (directive[1] == "no demo") == bool(directive[2]):
            raise Fault(self.path, at, "write `no demo`, `run COMMAND`, `until COMMAND` or `file NAME`")
        kind, argument = directive.groups()
        if kind == "no demo":
            self.needs_demo = False
        elif kind == "file":
            content = "\n".join(self.text(self._block_after(at)))
            self.steps.append(Step(at, f"cat > {argument} <<'END_OF_BLOCK'\n{content}\nEND_OF_BLOCK"))
        else:
            self.steps.append(Step(at, argument, repeat_until_success=kind == "until"))

    def _read_prose(self, at: int) -> None:
        line = self.lines[at]
        if heading := re.match(r"#+ (.+)", line):
            # GitHub's rule, by which a repeated heading gets a number.
            anchor = first = re.sub(r"[^\w\- ]", "", LINK.sub("", heading[1]).lower()).replace(" ", "-")
            repeats = 0
            while anchor in self.anchors:
                repeats += 1
                anchor = f"{first}-{repeats}"
            self.anchors.add(anchor)
        self.links += [(at, target) for target in LINK.findall(CODE_SPAN.sub("", line))]
        self.snippets += [(at, span) for span in CODE_SPAN.findall(line) if span.startswith("spanlease ")]
