"""A Spanlease controller for one link, which prints what a real one would configure.

docs/reference/controller-api.md has the contract.
"""

import argparse
import json
import threading
import urllib.request
import uuid
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from standardwebhooks import Webhook, WebhookVerificationError

Json = dict[str, Any]
MAX_BODY = 1 << 20

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--secret-file", type=Path, required=True)
parser.add_argument("--port", type=int, default=8080, help="on 127.0.0.1; 0 takes a free one")
parser.add_argument("--capacity-bps", type=int, default=10**10, help="for all forward rates together")
parser.add_argument("--later", action="store_true", help="answer 202, and decide by callback")
args = parser.parse_args()

webhook = Webhook(args.secret_file.read_text().strip())
lock = threading.Lock()
# Both outlive a release, so that a delayed call cannot undo it. A real controller keeps them on disk.
versions: dict[str, tuple[int, int]] = {}
allocations: dict[str, Json] = {}


def in_force() -> list[Json]:
    # Times are in UTC, so their text sorts as they do.
    now = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S")
    return [it for it in allocations.values() if (it["forward_bps"] or it["reverse_bps"]) and it["until"] > now]


def decide(wanted: Json) -> Json:
    key, version = wanted["id"], (wanted["epoch"], wanted["sequence"])
    with lock:
        if version < versions.get(key, version):
            return {"status": "refused", "reason": "a newer version has been set"}
        versions[key] = version
        free = args.capacity_bps - sum(it["forward_bps"] for it in in_force() if it["id"] != key)
        if wanted["forward_bps"] > free:
            return {"status": "refused", "reason": "the link is full", "available_bps": free}
        allocations[key] = wanted
        print(f"{key}: {wanted['forward_bps']} bit/s forward, {wanted['reverse_bps']} back", flush=True)
        return {"status": "confirmed"}


def call_back(url: str, wanted: Json) -> None:
    version = {"allocation_id": wanted["id"], "epoch": wanted["epoch"], "sequence": wanted["sequence"]}
    body = json.dumps({"type": "allocation.decided", **version, "decision": decide(wanted)})
    message, now = str(uuid.uuid4()), datetime.now(timezone.utc)
    headers = {
        "content-type": "application/json",
        "webhook-id": message,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": webhook.sign(message, now, body),
    }
    # This needs no retry: the broker repeats a call that stays undecided.
    urllib.request.urlopen(urllib.request.Request(url, body.encode(), headers), timeout=10).close()


class Handler(BaseHTTPRequestHandler):
    timeout = 10

    def do_POST(self) -> None:
        try:
            length = min(abs(int(self.headers.get("content-length", 0))), MAX_BODY)
            call = webhook.verify(self.rfile.read(length), dict(self.headers))
        except (WebhookVerificationError, ValueError):
            return self.answer(401, {})
        if call["type"] == "allocation.list":
            with lock:
                held = in_force()
            self.answer(200, {"allocations": held})
        elif call["type"] != "allocation.set":
            self.answer(400, {})
        elif args.later:
            self.answer(202, {})
            call_back(call["callback_url"], call["allocation"])
        else:
            self.answer(200, decide(call["allocation"]))

    def answer(self, status: int, body: Json) -> None:
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


with ThreadingHTTPServer(("127.0.0.1", args.port), Handler) as server:
    print(f"listening on http://127.0.0.1:{server.server_port}/", flush=True)
    server.serve_forever()
