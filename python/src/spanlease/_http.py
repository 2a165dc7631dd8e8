"""Requests to the broker, with retries, and its event streams.

Each request has a connection of its own. So there is nothing to close, and threads and forked processes share nothing.
"""

import json
import logging
import math
import socket
import ssl
import threading
import time
import uuid
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any

import httpx
from httpx_sse import EventSource

from ._context import Context
from ._errors import Error, Failed, TimedOut, TryAgain, from_failure
from ._units import Duration, seconds

log = logging.getLogger("spanlease")

CONNECT_TIMEOUT_S = 5.0
# The longest that the broker may stay silent. Event streams say something every 5 s.
READ_TIMEOUT_S = 20.0
# Even a wait with no time left gives the broker this long for one answer.
LEAST_TIMEOUT_S = 2.0
RETRY_EVERY_S = 0.5


class Deadline:
    """The end of a wait. With no timeout, it never comes."""

    def __init__(self, timeout: Duration | None) -> None:
        self.length = math.inf if timeout is None else seconds(timeout)
        self._at = time.monotonic() + self.length

    def left(self) -> float:
        return max(self._at - time.monotonic(), 0)

    def request_timeout(self) -> float:
        return min(max(self.left(), LEAST_TIMEOUT_S), READ_TIMEOUT_S)

    def pause(self) -> None:
        time.sleep(min(RETRY_EVERY_S, self.left()))

    def passed(self, state: str) -> TimedOut:
        return TimedOut(f"gave up waiting after {self.length:g} s; {state}")


def _is_untrusted(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


@contextmanager
def _interrupted_at(deadline: Deadline, response: httpx.Response) -> Iterator[None]:
    """A read timeout cannot end a wait on time, since every message starts it afresh."""
    connection = response.extensions["network_stream"].get_extra_info("socket")

    def interrupt() -> None:
        with suppress(OSError):
            # Not SSLSocket's own, which would take the TLS state from under the thread that reads.
            socket.socket.shutdown(connection, socket.SHUT_RDWR)

    timer = threading.Timer(min(deadline.left(), threading.TIMEOUT_MAX), interrupt)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class Broker:
    def __init__(self, context: Context, retry_for: Duration) -> None:
        self.context = context
        self._retry_for = seconds(retry_for)
        self._tls = context.tls()

    @contextmanager
    def _open(
        self, method: str, path: str, body: object, headers: Mapping[str, str], timeout: float
    ) -> Iterator[httpx.Response]:
        """One try. Any answer but success is an error. A bare transport follows no redirect and uses no proxy."""
        url = self.context.url
        timeouts = httpx.Timeout(timeout, connect=min(timeout, CONNECT_TIMEOUT_S)).as_dict()
        request = httpx.Request(method, f"{url}/v1{path}", json=body, headers=headers, extensions={"timeout": timeouts})
        request.headers["authorization"] = f"Bearer {self.context.token}"
        try:
            with httpx.HTTPTransport(verify=self._tls) as transport, closing(transport.handle_request(request)) as it:
                if not it.is_success:
                    raise self._problem(it)
                yield it
                return
        except httpx.TransportError as cause:
            if _is_untrusted(cause):
                error = from_failure({"code": "forbidden", "detail": f"cannot trust the broker at {url}: {cause}"})
            else:
                error = from_failure({"code": "unavailable", "detail": f"cannot reach the broker at {url}: {cause}"})
        # Outside the handler, so that it does not keep the cause, whose frames hold the token.
        raise error

    def _problem(self, response: httpx.Response) -> Error:
        try:
            return from_failure(json.loads(response.read()))
        except (ValueError, KeyError, TypeError, AttributeError):
            detail = f"{self.context.url} answered {response.status_code} {response.reason_phrase}"
            return from_failure({"code": "unavailable" if response.is_server_error else "internal", "detail": detail})

    def _decode(self, text: str | bytes) -> Any:
        try:
            return json.loads(text or "null")
        except ValueError:
            raise Failed(f"the answer of {self.context.url} is not understood") from None

    def call(
        self, method: str, path: str, body: object = None, *, key: str | None = None, until: Deadline | None = None
    ) -> Any:
        """Tries again while the broker is unavailable, by default for `retry_for`. All tries of a POST have one key."""
        headers = {"idempotency-key": key or str(uuid.uuid4())} if method == "POST" else {}
        deadline, said = until or Deadline(self._retry_for), False
        while True:
            try:
                with self._open(
                    method, path, body, headers, until.request_timeout() if until else READ_TIMEOUT_S
                ) as it:
                    return self._decode(it.read())
            except TryAgain as error:
                if error.code != "unavailable" or not deadline.left():
                    raise
                if not said:
                    log.warning("%s; trying again", error)
                    said = True
            deadline.pause()

    def follow(self, kind: str, id: str, deadline: Deadline) -> Generator[tuple[str, Any], None, None]:
        """The name and body of each message, until the deadline. After a lost connection it resumes, and misses none."""
        last_event, said = 0, False
        while deadline.left():
            path, headers = f"/{kind}s/{id}/events", {"last-event-id": str(last_event)}
            try:
                with (
                    self._open("GET", path, None, headers, deadline.request_timeout()) as response,
                    _interrupted_at(deadline, response),
                ):
                    for message in EventSource(response).iter_sse():
                        said = False
                        if message.event in ("event", kind):
                            body = self._decode(message.data)
                            last_event = body["id"] if message.event == "event" else last_event
                            yield message.event, body
            except TryAgain as error:
                if not said and deadline.left():
                    log.warning("%s; %s %s goes on, and so does this wait", error, kind, id)
                    said = True
            deadline.pause()


def has_ended(task: Mapping[str, object]) -> bool:
    return task["state"] in ("succeeded", "partial", "failed", "refused", "cancelled")
