"""`quote`, `copy` and `wait`."""

import contextlib
import io
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone
from unittest import mock

from support import PATIENCE, SLOW, ServiceTest

import spanlease
from spanlease.types import Event, Transfer
from tools.rig import wait_for


class Terminal(io.StringIO):
    def isatty(self) -> bool:
        return True


class Transfers(ServiceTest):
    def slow_copy(self) -> Transfer:
        transfer = spanlease.copy("hq:/samples", self.destination, max_rate=SLOW, timeout=PATIENCE)
        self.addCleanup(spanlease.cancel, transfer)
        return transfer

    def test_a_quote_has_a_promise_and_a_price(self) -> None:
        by = datetime.now(timezone.utc) + timedelta(hours=5)
        quote = spanlease.quote("hq", "aidc", "oslo", size="1TB", by=by)
        self.assertLessEqual(quote["guaranteed_finish"] or "~", by.isoformat())
        self.assertEqual(quote["price"], {"amount": "4.00", "currency": "EUR", "tariff": "default"})

    def test_a_refusal_has_alternatives_that_fit(self) -> None:
        with self.assertRaisesRegex(spanlease.Refused, "would fit: ") as raised:
            spanlease.submit("hq:/samples", self.destination, size="1TB", within="1m")
        error = raised.exception
        self.assertEqual((error.exit_code, error.transfer and error.transfer["state"]), (7, "refused"))
        by = next(it["change"]["deadline"] for it in error.alternatives if it["change"].get("deadline"))
        self.assertTrue(spanlease.quote("hq", "aidc", size="1TB", by=by)["guaranteed_finish"])

    def test_a_refusal_after_the_scan_is_raised_too(self) -> None:
        with self.assertRaises(spanlease.Refused):
            spanlease.copy("hq:/samples", self.destination, within="10s", max_rate=SLOW, timeout=PATIENCE)

    def test_a_copy_arrives_and_a_second_one_sends_nothing(self) -> None:
        seen: list[Transfer] = []
        done = spanlease.copy("hq:/samples", self.destination, within="1h", wait=True, progress=seen.append)
        self.assert_arrived()
        self.assertEqual((done["state"], done["late"], seen[-1]), ("succeeded", False, done))
        self.assertEqual(seen[0]["transferred_bytes"], 0)
        with contextlib.redirect_stderr(Terminal()) as shown, mock.patch.dict(os.environ, TERM="xterm"):
            again = spanlease.copy("hq:/samples", self.destination, wait=True, progress=True)
        self.assertEqual((again["files"]["unchanged"], again["wan_bytes"]), (3, 0))
        self.assertRegex(shown.getvalue(), r"^\r\x1b\[K\[ {20}\] scanning.*\r\x1b\[Ksucceeded: 0 B of 0 B\n$")
        with contextlib.redirect_stderr(io.StringIO()) as logged:
            spanlease.wait(done["id"], timeout=0, progress=True)
        self.assertEqual(logged.getvalue(), "succeeded: 600 kB of 600 kB\n")

    def test_filters_and_delete(self) -> None:
        self.service.write(f"aidc/{self.name}/shard-9.tar", "old")
        spanlease.copy("hq:/samples", self.destination, include="*.tar", exclude="*-1.*", delete=True, wait=True)
        self.assertEqual(sorted(self.service.files(f"aidc/{self.name}")), ["shard-0.tar", "shard-2.tar"])

    def test_publishing_with_a_base(self) -> None:
        runs, base = f"/{self.name}", None
        for step in (1, 2):
            place = f"aidc:{runs}/step-{step}"
            done = spanlease.copy("hq:/samples", place, atomic=True, keep=1, latest=True, base=base, wait=True)
            base = f"{runs}/latest"
        published = self.service.dir / "aidc" / self.name
        self.assertEqual((os.readlink(published / "latest"), (published / "step-1").exists()), ("step-2", False))
        self.assertLess(done["wan_bytes"], 10_000)

    def test_one_destination_that_fails_makes_it_partial(self) -> None:
        self.service.write(f"oslo/{self.name}", "in the way")
        with self.assertRaisesRegex(spanlease.Partial, "1 of 2 destinations did not succeed: oslo") as raised:
            spanlease.copy("hq:/samples", self.destination, f"oslo:/{self.name}", wait=True, timeout=PATIENCE)
        assert raised.exception.transfer
        self.assertEqual([it["state"] for it in raised.exception.transfer["destinations"]], ["succeeded", "failed"])
        self.assert_arrived()

    def test_one_file_that_fails_makes_it_partial(self) -> None:
        self.service.write(f"aidc/{self.name}/shard-1.tar/file", "in the way")
        with self.assertRaisesRegex(spanlease.Partial, "1 of 3 files failed; shard-1.tar: "):
            spanlease.copy("hq:/samples", self.destination, wait=True, timeout=PATIENCE)

    def test_a_missing_source_fails_as_on_the_command_line(self) -> None:
        with self.assertRaises(spanlease.NotFound) as raised:
            spanlease.copy("hq:/absent", self.destination, timeout=PATIENCE)
        assert raised.exception.transfer
        with self.service.start("", f"spanlease wait {raised.exception.transfer['id']}") as command:
            command.communicate()
        self.assertEqual(raised.exception.exit_code, command.returncode)

    def test_bad_arguments_are_named_and_create_nothing(self) -> None:
        cases: dict[str, spanlease.CopyArguments] = {
            "max_rate: .* bits or bytes": {"max_rate": "10G"},
            "by: .* no time zone": {"by": datetime.now()},
            "base: leave the endpoint out": {"base": "aidc:/old"},
            "include: it has no patterns": {"include": []},
            "idempotency_key": {"idempotency_key": "a\nb"},
            "atomic": {"keep": 2},
        }
        for cause, arguments in cases.items():
            with self.assertRaisesRegex(spanlease.InvalidRequest, cause):
                spanlease.copy("hq:/samples", self.destination, **(arguments | {"labels": self.labels}))
        self.assertRaisesRegex(ValueError, "ENDPOINT:/PATH", spanlease.copy, "/samples", self.destination)
        self.assertRaisesRegex(TypeError, "'withn'", spanlease.copy, "hq:/samples", self.destination, withn="1h")
        self.assertRaises(spanlease.NotFound, spanlease.copy, "hq:/samples", "nowhere:/", labels=self.labels)
        self.assertRaises(spanlease.NotFound, spanlease.wait, "../endpoints")
        self.assertEqual(self.created("transfer"), [])

    def test_a_timeout_leaves_it_running_and_a_cancel_ends_every_wait(self) -> None:
        transfer = self.slow_copy()
        # A paused transfer's stream is silent for 5 s at a time.
        self.service.as_tenant(f"pause {transfer['id']}")
        began = time.monotonic()
        with self.assertRaises(spanlease.TimedOut) as raised:
            spanlease.wait(transfer, timeout="200ms")
        self.assertTrue(0.2 <= time.monotonic() - began < 4.5)
        self.assertEqual((raised.exception.transfer or transfer)["state"], "paused")
        with ThreadPoolExecutor() as pool:
            seen: list[Transfer] = []
            waits = [pool.submit(spanlease.wait, transfer, timeout=PATIENCE, progress=seen.append) for _ in range(2)]
            wait_for("both streams", lambda: len(seen) >= 4)
            self.assertEqual([spanlease.cancel(transfer)["state"] for _ in range(2)], ["cancelled"] * 2)
            self.assertEqual([type(wait.exception()) for wait in waits], [spanlease.Cancelled] * 2)

    def test_one_key_gives_one_transfer_even_at_once(self) -> None:
        client = spanlease.Client()

        def copy(_: int) -> str:
            arguments: spanlease.CopyArguments = {"idempotency_key": self.name, "labels": self.labels}
            return client.copy("hq:/samples", self.destination, wait=True, timeout=PATIENCE, **arguments)["id"]

        with ThreadPoolExecutor(4) as pool:
            self.assertEqual(list(pool.map(copy, range(4))), self.created("transfer") * 4)
        with self.assertRaises(spanlease.InvalidRequest) as raised:
            client.copy("hq:/samples", "oslo:/other", idempotency_key=self.name)
        self.assertEqual(raised.exception.code, "idempotency_mismatch")

    def test_a_wait_outlasts_a_restart_of_the_broker_and_misses_no_event(self) -> None:
        transfer, events = self.slow_copy(), list[Event]()
        with ThreadPoolExecutor() as pool, self.assertLogs("spanlease") as logs:
            waiting = pool.submit(spanlease.wait, transfer, timeout=PATIENCE, on_event=events.append)
            wait_for("an event", lambda: events)
            self.service.broker.end(signal.SIGTERM)
            wait_for("the warning", lambda: any("so does this wait" in line for line in logs.output))
            self.service.broker.start()
            spanlease.Client().request("PATCH", f"/transfers/{transfer['id']}", {"max_rate_bps": 10**9})
            self.assertEqual(waiting.result()["state"], "succeeded")
        self.service.wait_for_agents()
        self.assert_arrived()
        told = self.service.as_tenant(f"events {transfer['id']} -q").split()
        self.assertEqual([str(event["id"]) for event in events], told[: len(events)])
        self.assertIn("succeeded", [event["state"] for event in events])
