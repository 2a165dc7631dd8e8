"""What the broker calls: a controller, a webhook's receiver and an OIDC provider's discovery, in one mock server."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        own = f"http://{self.headers['host']}"
        discovery = {
            "issuer": own,
            "authorization_endpoint": f"{own}/authorize",
            "jwks_uri": f"{own}/keys",
            "response_types_supported": ["code"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["RS256"],
        }
        self.answer(200, {"keys": []} if self.path == "/keys" else discovery)

    def do_POST(self) -> None:
        call = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/endless":
            self.send_response(200)
            self.end_headers()
            with suppress(OSError):
                while True:
                    self.wfile.write(b" " * 65536)
        elif self.path == "/failing":
            self.answer(500, {})
        else:
            self.answer(200, {"allocations": []} if call["type"] == "allocation.list" else {"status": "confirmed"})

    def answer(self, status: int, body: object) -> None:
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


@contextmanager
def mock_server() -> Iterator[str]:
    """Yields its URL. Below it, /failing answers 500, and /endless never stops answering."""
    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
