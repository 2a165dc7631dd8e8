"""Shows that the check fails on each kind of mistake, and on nothing else."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from .__main__ import BINARY
from .links import INDEX
from .output import align
from .shell import CHECKOUT


def console(*lines: str) -> str:
    return "\n".join(["<!-- check: no demo -->", "```console", *lines, "```", ""])


class ManualCheck(unittest.TestCase):
    def setUp(self) -> None:
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.root = Path(directory.name)
        self.index = self.root / INDEX
        self.index.parent.mkdir()
        self.index.touch()

    def check(self, *arguments: str) -> "subprocess.CompletedProcess[str]":
        environment = os.environ | {"PYTHONPATH": str(CHECKOUT), "SPANLEASE": str(BINARY)}
        command = [sys.executable, "-B", "-m", "tools.checks.manual", *arguments]
        return subprocess.run(command, check=False, cwd=self.root, env=environment, capture_output=True, text=True)

    def assert_passes(self, page: str) -> None:
        self.index.write_text(page)
        result = self.check()
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)

    def assert_fails(self, page: str, message: str) -> None:
        self.index.write_text(page)
        result = self.check()
        self.assertEqual(result.returncode, 1, result.stdout + result.stderr)
        self.assertIn(message, result.stdout)

    def test_commands_share_one_shell(self) -> None:
        self.assert_passes(console("$ name=\\", "world", "$ cat <<EOF", "hello $name", "EOF", "hello world"))

    def test_other_output_fails(self) -> None:
        self.assert_fails(console("$ echo 3 copied", "4 copied"), "- 4 copied\n+ 3 copied")

    def test_an_exit_status_must_be_shown_and_right(self) -> None:
        self.assert_fails(console("$ false"), "exited with 1")
        self.assert_fails(console("$ false", "$ echo $?", "7"), "- 7\n+ 1")
        self.assert_passes(console("$ false", "$ echo $?", "1"))

    def test_update_writes_the_real_output_and_keeps_what_is_left_out(self) -> None:
        self.index.write_text(console("$ echo new", "old", "$ seq 3", "...", "3"))
        self.assertEqual(self.check("--update").returncode, 0)
        self.assertEqual(self.index.read_text(), console("$ echo new", "new", "$ seq 3", "...", "3"))

    def test_times_and_rates_may_differ_but_not_words_or_counts(self) -> None:
        shown = ["2 files took 1.2s, at 800 Mbit/s"]
        self.assertTrue(align(shown, ["2 files  took 950ms, at 1.01 Gbit/s"]))
        self.assertIsNone(align(shown, ["3 files took 1.2s, at 800 Mbit/s"]))
        self.assertIsNone(align(shown, [*shown, "and one more line"]))

    def test_an_unknown_subcommand_or_flag_fails(self) -> None:
        self.assert_fails("```sh\nid=$(spanlease copy a:/ b:/ \\\n  --fast)\n```", "`--fast` is unknown")
        self.assert_fails("```sh\nsudo -u spanlease spanlease agent start\n```", "`start` is unknown")
        self.assert_fails("Run `spanlease link drain north --wait`.", "`--wait` is unknown")
        self.assert_passes("```sh\nspanlease --context a.context agent list -q\nsystemctl stop spanlease --now\n```")

    def test_a_broken_link_or_anchor_fails(self) -> None:
        self.assert_fails("[gone](gone.md)", "there is no such file")
        self.assert_fails("# The `ls` page\n[here](#the-page)", "there is no such heading")
        self.assert_passes("# The `ls` page\n[here](README.md#the-ls-page)")

    def test_a_page_missing_from_the_index_fails(self) -> None:
        self.index.with_name("other.md").touch()
        self.assert_fails("", "does not link to this page")
        self.assert_passes("[other](other.md)")

    def test_a_source_file_that_names_a_missing_page_fails(self) -> None:
        (self.root / "main.rs").write_text(f"// See {INDEX.with_name('gone.md')}.")
        self.assert_fails("", "there is no such page")
