"""A reservation that lasts as long as a `with` block, and its services."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from . import _arguments as arguments
from ._arguments import Strings
from ._errors import Cancelled, Error, Failed, from_ended_reservation, from_failure
from ._http import Broker, Deadline, has_ended, log
from ._units import Duration
from .types import Links, NewForward, NewReservation, NewRoute, NewShare, Reservation, Service

RENEW_EVERY_S = 10.0


@dataclass(frozen=True)
class Share:
    """A directory that is served at `url`. With TLS, its readers are to trust `ca_file`, which goes with the block."""

    url: str
    token: str = field(repr=False)
    ca_file: str | None
    service: Service = field(repr=False)

    def environment(self) -> dict[str, str]:
        """The variables for S3 clients, as `spanlease share --env-out` writes them. One of them is the token."""
        s3 = self.service.get("s3")
        if not s3:
            raise Failed("the broker is too old to share over S3; upgrade it")
        return {
            "AWS_ENDPOINT_URL": self.url.rstrip("/"),
            "AWS_ACCESS_KEY_ID": s3["access_key_id"],
            "AWS_SECRET_ACCESS_KEY": self.token,
            "AWS_REGION": s3["region"],
            "SPANLEASE_BUCKET": s3["bucket"],
            **({"AWS_CA_BUNDLE": self.ca_file} if self.ca_file else {}),
        }


class Lease:
    """What `with reserve(...)` gives. `reservation` is as it was at the last renewal, or at the end."""

    def __init__(self, broker: Broker, reservation: Reservation, cleanup: ExitStack) -> None:
        self.id = reservation["id"]
        self.reservation = reservation
        self._broker, self._cleanup, self._path = broker, cleanup, f"/reservations/{self.id}"
        self._lock = threading.Lock()
        self._leaving, self._stopped = False, threading.Event()

    def __repr__(self) -> str:
        return f"<Lease {self.id}: {self.reservation['state']}>"

    def check(self) -> None:
        """Raises if the reservation is known to have ended. It asks nobody, so it can be called at every step."""
        if has_ended(self.reservation):
            raise from_ended_reservation(self.reservation)

    def forward(self, *, listen: str, to: str, allow_from: Strings = (), timeout: Duration | None = None) -> Service:
        """Makes a port at one endpoint reach an address at another. Both are written like "hq=127.0.0.1:7100"."""
        request: NewForward = {
            "listen": arguments.socket(listen),
            "to": arguments.socket(to),
            "allow_from": arguments.strings(allow_from),
        }
        return self._start("forwards", request, timeout)[0]

    def route(self, nets: Mapping[str, Strings], *, timeout: Duration | None = None) -> Service:
        """Carries the traffic between the hosts behind the gateways, as in {"hq": "10.1.0.0/24", "aidc": ...}."""
        request: NewRoute = {"nets": arguments.nets(nets)}
        return self._start("routes", request, timeout)[0]

    def share(
        self, source: str, *, listen: str, links: Links = "keep", tls: bool = False, timeout: Duration | None = None
    ) -> Share:
        """Serves a directory at another endpoint, read-only. `tls` asks for HTTPS on loopback too."""
        request: NewShare = {
            "source": arguments.location(source),
            "listen": arguments.socket(listen),
            "links": links,
            "tls": tls,
        }
        service, token = self._start("shares", request, timeout)
        url, ca_file = service.get("url"), None
        if not url or not token:
            raise Failed(f"the broker gave no url or no token for share {service['id']}")
        if certificate := service.get("certificate"):
            descriptor, ca_file = tempfile.mkstemp(prefix="spanlease-share-", suffix=".pem")
            self._cleanup.callback(Path(ca_file).unlink, missing_ok=True)
            with open(descriptor, "w") as file:
                file.write(certificate)
        return Share(url, token, ca_file, service)

    def close(self, service: Service | Share) -> None:
        """Closes one service before the block ends, and resets its connections."""
        id = arguments.task_id(service.service if isinstance(service, Share) else service)
        self._broker.call("POST", f"{self._path}/services/{id}/close")

    def _start(self, kind: str, request: object, timeout: Duration | None) -> tuple[Service, str | None]:
        """The service once it is in force, and its token."""
        deadline = Deadline(timeout)
        service: Service = self._broker.call("POST", f"{self._path}/{kind}", request)
        # Only this answer has a share's token and its `s3`.
        token, s3, name = service.pop("token", None), service.get("s3"), f"{service['kind']} {service['id']}"

        def has_started(reservation: Reservation) -> bool:
            nonlocal service
            service = next((it for it in reservation["services"] if it["id"] == service["id"]), service)
            return service["state"] != "pending"

        if service["state"] == "pending" and not self._wait(has_started, deadline):
            raise deadline.passed(f"{name} is still pending: {service.get('notice') or 'it starts when it can'}")
        if failure := service.get("error"):
            raise from_failure(failure, f"{name} failed: ")
        if service["state"] != "active":
            self.check()
            raise Cancelled(f"{name} was closed")
        return ({**service, "s3": s3} if s3 else service), token

    def _note(self, reservation: Reservation) -> None:
        """Answers come from two threads, and one that is overtaken must not bring an ended reservation back."""
        with self._lock:
            before = self.reservation
            if has_ended(before):
                return
            self.reservation = reservation
        notice = reservation.get("notice")
        if has_ended(reservation):
            if not self._leaving:
                log.warning("%s", from_ended_reservation(reservation))
        elif notice and notice != before.get("notice") and reservation["state"] != "scheduled":
            log.warning("reservation %s: %s", self.id, notice)

    def _wait(self, done: Callable[[Reservation], bool], deadline: Deadline) -> bool:
        """Until it is as `done` wants it, or has ended. False if the deadline comes first."""
        with closing(self._broker.follow("reservation", self.id, deadline)) as messages:
            for name, body in messages:
                if name == "reservation":
                    self._note(body)
                    if done(body) or has_ended(body):
                        return True
        return False

    def _keep_alive(self, interval: float) -> None:
        pause, said = interval, False
        while not self._stopped.wait(pause) and not has_ended(self.reservation):
            try:
                self._note(self._broker.call("POST", f"{self._path}/renew", until=Deadline(interval / 2)))
                pause, said = interval, False
            except Error as error:
                if not said and not self._stopped.is_set():
                    log.warning("reservation %s is not renewed, and lapses if that goes on: %s", self.id, error)
                pause, said = 1, True

    def _release(self, *, force: bool) -> None:
        """A failure is logged, and hides nothing that the block has raised. The lease then ends the reservation."""
        self._leaving = True
        try:
            if not has_ended(self.reservation):
                # Somebody who has pressed Ctrl-C does not want to wait for a broker that is away.
                path, until = f"{self._path}/release?force={str(force).lower()}", Deadline(0) if force else None
                self._note(self._broker.call("POST", path, until=until))
            if not force and not has_ended(self.reservation):
                self._wait(has_ended, Deadline(None))
        except Error as error:
            log.warning("reservation %s is not released, and lapses with its lease: %s", self.id, error)


@contextmanager
def hold(broker: Broker, request: NewReservation, timeout: Duration | None) -> Iterator[Lease]:
    deadline, owner, cleanup = Deadline(timeout), os.getpid(), ExitStack()
    lease = Lease(broker, broker.call("POST", "/reservations", request), cleanup)
    lease.check()
    copies_may_finish = False
    try:
        interval = min(RENEW_EVERY_S, (request.get("lease_s") or RENEW_EVERY_S) / 4)
        threading.Thread(target=lease._keep_alive, args=[interval], name="spanlease-lease", daemon=True).start()
        if not lease._wait(lambda reservation: reservation["state"] == "running", deadline):
            error = deadline.passed(f"reservation {lease.id} did not come into force")
            error.reservation = lease.reservation
            raise error
        lease.check()
        try:
            yield lease
        except (Exception, SystemExit):
            # The last checkpoint of a job that has crashed is the one that matters most.
            copies_may_finish = True
            raise
        copies_may_finish = True
    finally:
        # A forked child that leaves the block, such as a data loader's worker, ends nothing.
        if os.getpid() == owner:
            with cleanup:
                cleanup.callback(lease._stopped.set)
                try:
                    lease._release(force=not copies_may_finish)
                except BaseException:
                    if copies_may_finish:
                        lease._release(force=True)
                    raise
