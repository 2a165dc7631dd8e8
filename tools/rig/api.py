"""Calls to the broker's REST API, and the signatures of calls to and from a controller."""

import base64
import hmac
import json
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from http.client import HTTPConnection, HTTPException
from typing import Any

Json = dict[str, Any]
PORT = 7443


@dataclass
class Answer:
    status: int
    text: str
    cookie: str = ""

    def json(self) -> Any:
        return json.loads(self.text or "null")


def send(connection: HTTPConnection, method: str, route: str, body: object, headers: dict[str, str]) -> Answer:
    """One request for a route below /v1. A body of bytes is sent as it is."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body, separators=(",", ":")).encode()
    # The broker may answer and hang up before it has been sent everything.
    with suppress(BrokenPipeError, ConnectionResetError):
        connection.request(method, f"/v1{route}", data, headers)
    response = connection.getresponse()
    return Answer(response.status, response.read().decode(), response.getheader("set-cookie", "").split(";")[0])


class Refused(Exception):
    """The broker has answered with a problem that trying again will not cure."""

    def __init__(self, route: str, problem: Json) -> None:
        super().__init__(f"{route}: {problem}")
        self.code: str = problem["code"]
        self.field: str | None = problem.get("field")


class Client:
    """Retries each call under one idempotency key, until it is answered."""

    def __init__(self, address: str, token: str) -> None:
        self.address, self.headers = address, {"authorization": f"Bearer {token}"}

    def connect(self) -> HTTPConnection:
        return HTTPConnection(self.address, PORT, timeout=20)

    def call(self, method: str, route: str, body: object = None) -> Any:
        headers, deadline = self.headers | {"idempotency-key": str(uuid.uuid4())}, time.monotonic() + 120
        while True:
            try:
                with closing(self.connect()) as connection:
                    answer = send(connection, method, route, body, headers)
                if answer.status < 300:
                    return answer.json()
                if answer.status not in (429, 503) and answer.json()["code"] != "endpoint_offline":
                    raise Refused(route, answer.json())
                cause = answer.text
            except (OSError, HTTPException) as error:
                cause = repr(error)
            if time.monotonic() > deadline:
                raise TimeoutError(f"{route} is not answered: {cause}")
            time.sleep(0.2)

    def get(self, route: str) -> Any:
        return self.call("GET", route)

    def items(self, route: str) -> Iterator[Json]:
        page = self.get(route)
        yield from page["items"]
        while page["next_cursor"]:
            page = self.get(f"{route}?cursor={page['next_cursor']}")
            yield from page["items"]


def from_now(seconds: float) -> str:
    return (datetime.now(timezone.utc) + timedelta(seconds=seconds)).isoformat()


def new_secret() -> str:
    return f"whsec_{base64.b64encode(os.urandom(32)).decode()}"


def signature(secret: str, body: str) -> dict[str, str]:
    """The headers of Standard Webhooks."""
    name, now, key = str(uuid.uuid4()), str(int(time.time())), base64.b64decode(secret.removeprefix("whsec_"))
    digest = base64.b64encode(hmac.digest(key, f"{name}.{now}.{body}".encode(), "sha256")).decode()
    return {"webhook-id": name, "webhook-timestamp": now, "webhook-signature": f"v1,{digest}"}
