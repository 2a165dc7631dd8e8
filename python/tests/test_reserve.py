"""`with reserve(...)`. What takes as long as a lease is in tools/checks/python."""

import os
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from datetime import datetime, timedelta, timezone

import httpx
from support import PATIENCE, ServiceTest

import spanlease
from tools.checks.python.service import free_port
from tools.rig import wait_for


class Reserve(ServiceTest):
    def reserve(self, rate: str = "100Mbit/s") -> AbstractContextManager[spanlease.Lease]:
        return spanlease.reserve("hq", "aidc", rate=rate, duration="1h", labels=self.labels, timeout=PATIENCE)

    def states(self) -> list[str]:
        return sorted(self.service.show(id)["state"] for id in self.created("reservation"))

    def test_it_is_in_force_within_the_block_and_carries_services(self) -> None:
        with self.reserve() as lease, socket.create_server(("127.0.0.1", 0)) as server:
            shown = self.service.show(lease.id)
            self.assertEqual((shown["state"], shown["lease_s"]), ("running", 45))
            self.assertRaisesRegex(spanlease.InvalidRequest, "is a reservation", spanlease.wait, lease.id)

            port, to = free_port(), f"aidc=localhost:{server.getsockname()[1]}"
            forward = lease.forward(listen=f"hq=127.0.0.1:{port}", to=to, timeout=PATIENCE)
            server.settimeout(60)
            with socket.create_connection(("127.0.0.1", port), 60) as client:
                client.sendall(b"hello")
                with server.accept()[0] as accepted:
                    self.assertEqual(accepted.recv(5), b"hello")
            with self.assertRaisesRegex(spanlease.Error, "in use"):
                lease.share("aidc:/", listen=f"hq=127.0.0.1:{server.getsockname()[1]}", timeout=PATIENCE)
            lease.close(forward)
            self.assertEqual(self.service.show(lease.id)["services"][0]["state"], "closed")

            share = lease.share("hq:/samples", listen=f"aidc=127.0.0.1:{free_port()}", tls=True, timeout=PATIENCE)
            tls = ssl.create_default_context(cafile=share.ca_file)
            read = httpx.get(f"{share.url}shard-0.tar", auth=("", share.token), verify=tls, trust_env=False, timeout=60)
            self.assertEqual(read.content, self.service.files("hq/samples")["shard-0.tar"])
            self.assertNotIn(share.token, f"{share} {share.service} {lease} {lease.reservation}")
            variables = share.environment()
            self.assertEqual(variables["AWS_SECRET_ACCESS_KEY"], share.token)
            self.assertTrue(os.path.exists(variables["AWS_CA_BUNDLE"]))
        self.assertEqual((self.states(), lease.reservation["state"]), (["succeeded"], "succeeded"))
        self.assertFalse(os.path.exists(variables["AWS_CA_BUNDLE"]))
        wait_for("its thread to end", lambda: all(it.name != "spanlease-lease" for it in threading.enumerate()))

    def test_an_exception_releases_it_after_its_copies(self) -> None:
        with self.assertRaises(ZeroDivisionError), self.reserve() as lease:
            transfer = spanlease.submit("hq:/samples", self.destination, reservation=lease.id)
            raise ZeroDivisionError
        self.assertEqual((self.states(), spanlease.show(transfer)["state"]), (["succeeded"], "succeeded"))
        self.assert_arrived()

    def test_ctrl_c_releases_it_at_once(self) -> None:
        with self.assertRaises(KeyboardInterrupt), self.reserve("100kbit/s") as lease:
            transfer = spanlease.submit("hq:/samples", self.destination, reservation=lease.id)
            raise KeyboardInterrupt
        self.assertEqual(self.states(), ["succeeded"])
        with self.assertRaises(spanlease.Error) as raised:
            spanlease.wait(transfer, timeout=PATIENCE)
        self.assertEqual((raised.exception.transfer or transfer)["state"], "failed")

    def test_of_two_at_once_that_do_not_both_fit_one_is_refused(self) -> None:
        both_answered = threading.Barrier(2, timeout=60)

        def hold(_: int) -> str:
            try:
                with self.reserve("700Mbit/s"):
                    both_answered.wait()
                return "held"
            except spanlease.Refused as refused:
                both_answered.wait()
                return f"refused, with {'some' if refused.alternatives else 'no'} alternatives"

        with ThreadPoolExecutor(2) as pool:
            self.assertEqual(sorted(pool.map(hold, range(2))), ["held", "refused, with some alternatives"])
        self.assertEqual(self.states(), ["refused", "succeeded"])

    def test_a_timeout_before_the_start_gives_it_back(self) -> None:
        start = datetime.now(timezone.utc) + timedelta(hours=1)
        later = spanlease.reserve(
            "hq", "aidc", rate="1Mbit/s", start=start, duration=60, labels=self.labels, timeout=0.1
        )
        with self.assertRaisesRegex(spanlease.TimedOut, "did not come into force"), later:
            self.fail("the block has begun")
        self.assertIn(self.states(), (["succeeded"], ["cancelled"]))

    def test_one_that_somebody_cancels_says_so(self) -> None:
        with self.assertLogs("spanlease") as logs, self.reserve() as lease:
            lease.check()
            self.service.as_tenant(f"cancel {lease.id}")
            # This spares the test the wait for the next renewal.
            lease._note(spanlease.Client().request("POST", f"/reservations/{lease.id}/renew"))
            self.assertRaises(spanlease.Cancelled, lease.check)
        self.assertIn("was cancelled", logs.output[0])

    def test_a_forked_child_that_leaves_the_block_releases_nothing(self) -> None:
        child = None
        try:
            with self.reserve():
                if child := os.fork():
                    os.waitpid(child, 0)
                    self.assertEqual(self.states(), ["running"])
        finally:
            if child == 0:
                os._exit(0)
        self.assertEqual(self.states(), ["succeeded"])
