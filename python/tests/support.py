"""One real broker and its agents for all tests. They test the installed wheel, and run from the repository's root."""

import atexit
import functools
import json
import logging
import os
import unittest
from contextlib import ExitStack
from pathlib import Path

os.environ.setdefault("SPANLEASE", "target/debug/spanlease")

from tools.checks.python.service import Service

# Slow enough for /samples to take most of a minute.
SLOW = "100kbit/s"
PATIENCE = "60s"
stack = ExitStack()
logging.getLogger("spanlease").addHandler(logging.NullHandler())


@functools.cache
def service() -> Service:
    atexit.register(stack.close)
    started = Service(stack)
    os.environ["SPANLEASE_CONTEXT"] = str(started.tenant_context)
    return started


class ServiceTest(unittest.TestCase):
    def setUp(self) -> None:
        self.service = service()
        self.name = self._testMethodName.removeprefix("test_")[:60]
        self.destination = f"aidc:/{self.name}"
        self.labels = {"test": self.name}

    def created(self, kind: str) -> list[str]:
        """The ids of the tasks that have this test's label."""
        return self.service.labelled(kind, f"test={self.name}")

    def assert_arrived(self, endpoint: str = "aidc") -> None:
        self.assertEqual(self.service.files(f"{endpoint}/{self.name}"), self.service.files("hq/samples"))

    def context_with(self, **changes: object) -> Path:
        changed = json.loads(self.service.tenant_context.read_text()) | changes
        return self.service.dir / self.service.write(f"{self.name}.context", json.dumps(changed))
