"""Finding and trusting the broker, and what is done when an answer is lost."""

import base64
import logging
import os
import pickle
import select
import socket
import socketserver
import ssl
import threading
import traceback
from unittest import mock

from support import PATIENCE, ServiceTest

import spanlease
from tools.checks.python.service import free_port


class Connection(ServiceTest):
    def assert_hidden(self, token: str, error: BaseException) -> None:
        """Not even from a traceback that shows variables, as pytest's and Sentry's do."""
        assert error.__traceback__
        report = traceback.TracebackException(type(error), error, error.__traceback__.tb_next, capture_locals=True)
        self.assertNotIn(token, "".join(report.format()) + repr(vars(error)))

    def raised_by(self, context: os.PathLike[str]) -> spanlease.Error:
        try:
            spanlease.Client(context, retry_for=0).request("GET", "/endpoints")
        except spanlease.Error as error:
            return error
        self.fail("nothing was raised")

    def test_a_context_is_needed(self) -> None:
        with mock.patch.dict(os.environ, SPANLEASE_CONTEXT=""):
            self.assertRaisesRegex(spanlease.InvalidRequest, "set SPANLEASE_CONTEXT", spanlease.show, "01")
        self.assertRegex(str(self.raised_by(self.service.dir / "absent")), "absent: No such file")

    def test_a_bad_context_is_refused_and_its_token_is_not_shown(self) -> None:
        cases: dict[str, dict[str, object]] = {
            "only version 1": {"version": 2},
            "must be https": {"url": "ftp://127.0.0.1"},
            "key pin": {"pin": "sha256//short"},
            "expected JSON": {"url": None},
            "token is damaged": {"token": "canary\n"},
        }
        for cause, changes in cases.items():
            error = self.raised_by(self.context_with(**{"token": "canary", **changes}))
            self.assertIsInstance(error, spanlease.InvalidRequest)
            self.assertIn(cause, str(error))
            self.assert_hidden("canary", error)
        for url in ["http://broker.example", "http://127.0.0.1.example"]:
            self.assertRaisesRegex(ValueError, "must be https", spanlease.Client, self.context_with(url=url))

    def test_a_context_may_be_in_utf16(self) -> None:
        path = self.context_with()
        path.write_text(path.read_text(), "utf-16")
        self.assertEqual(len(spanlease.Client(path).request("GET", "/endpoints")["items"]), 3)

    def test_another_key_or_an_unknown_authority_is_not_trusted(self) -> None:
        token = self.service.context("acme.context")["token"]
        for pin in [f"sha256//{base64.b64encode(bytes(32)).decode()}", None]:
            error = self.raised_by(self.context_with(pin=pin))
            self.assertIsInstance(error, spanlease.NotAllowed)
            self.assertIn("cannot trust the broker", str(error))
            self.assert_hidden(token, error)

    def test_with_no_pin_the_authorities_and_the_name_count(self) -> None:
        certificate = self.service.write("ca.pem", ssl.get_server_certificate(("127.0.0.1", self.service.port)))
        with mock.patch.dict(os.environ, SSL_CERT_FILE=str(self.service.dir / certificate)):
            self.assertTrue(spanlease.Client(self.context_with(pin=None)).request("GET", "/endpoints")["items"])
            error = self.raised_by(self.context_with(pin=None, url=f"https://localhost:{self.service.port}"))
        self.assertRegex(str(error), "cannot trust .* mismatch")

    def test_a_wrong_token_is_not_allowed(self) -> None:
        error = self.raised_by(self.context_with(token="canary"))
        self.assertEqual((type(error), error.code), (spanlease.NotAllowed, "unauthenticated"))
        self.assert_hidden("canary", error)

    def test_the_token_is_in_no_log_and_no_repr_and_goes_to_no_proxy(self) -> None:
        proxy = f"http://127.0.0.1:{free_port()}"
        with mock.patch.dict(os.environ, https_proxy=proxy, no_proxy=""), self.assertLogs(level=logging.DEBUG) as logs:
            client = spanlease.Client(retry_for=0)
            client.quote("hq", "aidc", size="1GB")
        self.assertNotIn(
            self.service.context("acme.context")["token"], f"{logs.output} {client} {vars(client._broker)}"
        )

    def test_a_broker_that_is_away_means_try_again_and_times_a_wait_out(self) -> None:
        context = self.context_with(url=f"https://127.0.0.1:{free_port()}", token="canary")
        error = self.raised_by(context)
        self.assertEqual((type(error), error.exit_code), (spanlease.TryAgain, 5))
        self.assert_hidden("canary", error)
        self.assertRaisesRegex(spanlease.TimedOut, "cannot reach", spanlease.Client(context).wait, "01", timeout=0.05)

    def test_an_error_survives_pickling(self) -> None:
        with self.assertRaises(spanlease.Refused) as raised:
            spanlease.quote("hq", "aidc", size="1TB", within="1m")
        copied = pickle.loads(pickle.dumps(raised.exception))
        self.assertEqual((str(copied), copied.alternatives), (str(raised.exception), raised.exception.alternatives))
        self.assertIs(pickle.loads(pickle.dumps(spanlease.copy)), spanlease.copy)

    def test_a_lost_answer_makes_no_second_transfer(self) -> None:
        test, lost = self, threading.Event()

        class Relay(socketserver.BaseRequestHandler):
            """Hangs up in place of passing on the first answer that comes once the transfer exists."""

            def handle(self) -> None:
                with socket.create_connection(("127.0.0.1", test.service.port)) as broker:
                    while True:
                        sender = select.select([broker, self.request], [], [])[0][0]
                        if not (data := sender.recv(1 << 16)):
                            return
                        if sender is broker and not lost.is_set() and test.created("transfer"):
                            return lost.set()
                        (self.request if sender is broker else broker).sendall(data)

        with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
            threading.Thread(target=relay.serve_forever, args=[0.01]).start()
            try:
                client = spanlease.Client(self.context_with(url=f"https://127.0.0.1:{relay.server_address[1]}"))
                with self.assertLogs("spanlease") as logs:
                    transfer = client.submit("hq:/samples", self.destination, labels=self.labels)
            finally:
                relay.shutdown()
        self.assertIn("trying again", logs.output[0])
        self.assertEqual(self.created("transfer"), [spanlease.wait(transfer, timeout=PATIENCE)["id"]])
