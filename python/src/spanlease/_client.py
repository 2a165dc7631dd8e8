"""The calls that users make."""

import os
from contextlib import AbstractContextManager
from typing import Any

from typing_extensions import Unpack

from . import _context, _transfers
from ._arguments import CopyArguments, QuoteArguments, ReserveArguments, Strings, new_quote, new_reservation
from ._errors import Failed, InvalidRequest, TryAgain, from_refusal
from ._http import Broker, Deadline
from ._lease import Lease, hold
from ._transfers import OnEvent, Progress
from ._units import Duration, Size
from .types import Offer, Quote, Transfer


class Client:
    """Calls the broker of a context file: by default, the one that SPANLEASE_CONTEXT names.

    While the broker is away, a request is repeated for `retry_for`, and takes effect only once. A client needs no
    closing, and may be shared by threads and forked processes.
    """

    def __init__(self, context: str | os.PathLike[str] | None = None, *, retry_for: Duration = "30s") -> None:
        self._broker = Broker(_context.load(context), retry_for)

    def __repr__(self) -> str:
        # A traceback may show one whose context could not be read.
        return f"<Client of {self._broker.context.url}>" if hasattr(self, "_broker") else "<Client>"

    def quote(self, source: str, /, *destinations: Strings, size: Size, **arguments: Unpack[QuoteArguments]) -> Quote:
        """What a copy between these endpoints would be promised, and would cost. It books nothing.

        It raises `Refused`, with what would fit, if nothing can be promised.
        """
        offer: Offer = self._broker.call("POST", "/quotes", new_quote(source, destinations, size, arguments))
        if refusal := offer.get("refusal"):
            raise from_refusal(refusal)
        if not (quote := offer.get("quote")):
            raise Failed("the broker gave neither a quote nor a refusal")
        return quote

    def submit(self, source: str, /, *destinations: Strings, **arguments: Unpack[CopyArguments]) -> Transfer:
        """As `copy`, but it returns at once. The transfer may still be refused after its scan, as `wait` would tell."""
        return _transfers.checked(_transfers.submit(self._broker, source, destinations, arguments))

    def copy(
        self,
        source: str,
        /,
        *destinations: Strings,
        wait: bool = False,
        timeout: Duration | None = None,
        progress: Progress = None,
        on_event: OnEvent = None,
        **arguments: Unpack[CopyArguments],
    ) -> Transfer:
        """Copies a directory, such as "hq:/samples", to one or more others. `CopyArguments` lists the options.

        It returns once the transfer is admitted, or with `wait`, once it has succeeded. It raises as `wait` does.
        """
        deadline = Deadline(timeout)
        transfer = _transfers.submit(self._broker, source, destinations, arguments)
        return _transfers.follow(self._broker, transfer, deadline, progress, on_event, to_end=wait)

    def wait(
        self,
        transfer: str | Transfer,
        *,
        timeout: Duration | None = None,
        progress: Progress = None,
        on_event: OnEvent = None,
    ) -> Transfer:
        """Returns a transfer once it has succeeded, with `late` set if that was after its deadline.

        Any other end raises an `Error`, and so does the timeout, after which the transfer goes on. The wait outlasts
        a broker that is away.
        """
        deadline = Deadline(timeout)
        try:
            found = _transfers.find(self._broker, transfer, deadline)
        except TryAgain as error:
            if deadline.left():
                raise
            timed_out = deadline.passed(str(error))
            timed_out.transfer = transfer if isinstance(transfer, dict) else None
            raise timed_out from None
        return _transfers.follow(self._broker, found, deadline, progress, on_event, to_end=True)

    def show(self, transfer: str | Transfer) -> Transfer:
        """A transfer as it is now, whatever its state."""
        return _transfers.find(self._broker, transfer)

    def cancel(self, transfer: str | Transfer) -> Transfer:
        """Ends a transfer, and the files that have arrived stay. One that has ended is returned as it is."""
        cancelled: Transfer = self._broker.call("POST", f"/transfers/{self.show(transfer)['id']}/cancel")
        return cancelled

    def reserve(
        self,
        *endpoints: Strings,
        rate: str,
        lease: Duration = "45s",
        timeout: Duration | None = None,
        **arguments: Unpack[ReserveArguments],
    ) -> AbstractContextManager[Lease]:
        """Holds a rate between endpoints for a `with` block. `ReserveArguments` lists the options.

        The block begins once the rate is in force, which `timeout` limits. However it ends, the reservation is
        released: after the copies that it carries, or on Ctrl-C at once. A thread renews it meanwhile, so if the
        process is killed, it lapses within `lease`.
        """
        return hold(self._broker, new_reservation(endpoints, rate, lease, arguments), timeout)

    def request(self, method: str, path: str, body: object = None) -> Any:
        """Calls any other route below /v1, such as ("GET", "/endpoints"), and returns its JSON."""
        if not path.startswith("/"):
            raise InvalidRequest(f"write {path!r} as a path below /v1, such as '/endpoints'")
        return self._broker.call(method.upper(), path, body)
