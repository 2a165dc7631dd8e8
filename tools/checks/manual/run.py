"""Runs a page's console blocks in order, and compares or rewrites the output that they show."""

import difflib
from collections.abc import Iterator
from pathlib import Path

from .output import align, as_shown, masked
from .page import Fault, Page, Step
from .shell import HOME, Shell, Stuck, isolated_shell


def output_of(shell: Shell, step: Step, may_fail: bool) -> list[str]:
    command = step.command
    if step.repeat_until_success:
        command = f"until {{ {command}; }} > /dev/null 2>&1; do sleep 0.1; done"
    status, output = shell.run(command)
    if status != 0 and not may_fail:
        raise Stuck(f"it exited with {status}, and no `echo $?` follows:\n{output.rstrip()}")
    return as_shown(output, HOME)


def difference(shown: list[str], actual: list[str]) -> str:
    """Only lines that differ after masking are marked."""
    matcher = difflib.SequenceMatcher(None, list(map(masked, shown)), list(map(masked, actual)), autojunk=False)
    lines = []
    for tag, shown_from, shown_to, actual_from, actual_to in matcher.get_opcodes():
        if tag != "equal":
            lines += [f"- {line}" for line in shown[shown_from:shown_to]]
        lines += [f"{' ' if tag == 'equal' else '+'} {line}" for line in actual[actual_from:actual_to]]
    return "\n".join(lines)


def wrong_output(binary: Path, page: Page, update: bool) -> Iterator[Fault]:
    """With `update`, the page gets the real output, and only a command that fails is a fault."""
    if not page.steps:
        return
    step = page.steps[0]
    outputs: list[tuple[range, list[str]]] = []
    try:
        with isolated_shell(binary, page.needs_demo) as shell:
            for step, following in zip(page.steps, [*page.steps[1:], None], strict=True):
                actual = output_of(shell, step, may_fail=following is not None and following.command == "echo $?")
                if step.shown is None:
                    continue
                shown = page.text(step.shown)
                aligned = align(shown, actual)
                outputs.append((step.shown, actual if aligned is None else aligned))
                if aligned is None and not update:
                    yield Fault(page.path, step.line, f"$ {step.command}\n{difference(shown, actual)}")
    except Stuck as stuck:
        yield Fault(page.path, step.line, f"$ {step.command}\n{stuck}")
    if update:
        # All of them, so that one task has one id throughout the page.
        lines = list(page.lines)
        for place, output in reversed(outputs):
            lines[place.start : place.stop] = output
        page.path.write_text("".join(f"{line}\n" for line in lines))
