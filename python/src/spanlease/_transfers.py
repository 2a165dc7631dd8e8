"""Submitting a transfer, and following it."""

from collections.abc import Callable, Iterable
from contextlib import closing
from typing import TypeAlias

from ._arguments import CopyArguments, Strings, idempotency_key, new_transfer, task_id
from ._errors import Error, InvalidRequest, from_transfer
from ._http import Broker, Deadline, has_ended, log
from ._progress import Display
from .types import Event, Transfer

Progress: TypeAlias = bool | Callable[[Transfer], object] | None
"""True shows progress on stderr. A function is called with the transfer whenever that changes."""
OnEvent: TypeAlias = Callable[[Event], object] | None
"""It is called once with each of the transfer's events, in order and from the first."""


def submit(broker: Broker, source: str, destinations: Iterable[Strings], arguments: CopyArguments) -> Transfer:
    request, key = new_transfer(source, destinations, arguments), idempotency_key(arguments.get("idempotency_key"))
    transfer: Transfer = broker.call("POST", "/transfers", request, key=key)
    return transfer


def find(broker: Broker, transfer: str | Transfer, until: Deadline | None = None) -> Transfer:
    task = broker.call("GET", f"/tasks/{task_id(transfer)}", until=until)
    if (kind := task.pop("kind")) != "transfer":
        raise InvalidRequest(f"{task['id']} is a {kind}, and not a transfer")
    found: Transfer = task
    return found


def checked(transfer: Transfer) -> Transfer:
    if error := from_transfer(transfer):
        raise error
    return transfer


def _concerns(transfer: Transfer) -> list[str]:
    """What somebody who waits should hear of, though it ends nothing."""
    concerns, notice = list(transfer.get("warnings", [])), transfer.get("notice")
    if transfer["late"]:
        concerns.append("it has missed its deadline")
    elif transfer["at_risk"]:
        concerns.append("its deadline is at risk")
    if transfer["state"] == "paused" and notice:
        concerns.append(f"it is paused: {notice}")
    return concerns


def follow(
    broker: Broker, transfer: Transfer, deadline: Deadline, progress: Progress, on_event: OnEvent, *, to_end: bool
) -> Transfer:
    """Until it has ended, or without `to_end`, until it is admitted."""
    display, said = Display(), set[str]()
    report = display if progress is True else progress

    def is_done(current: Transfer) -> bool:
        for concern in _concerns(current):
            if concern not in said:
                display.clear()
                log.warning("transfer %s: %s", current["id"], concern)
                said.add(concern)
        if report:
            report(current)
        return has_ended(current) or (not to_end and current.get("quote") is not None)

    try:
        # Only the stream has the events, so one that has ended is still followed for their sake.
        if (not on_event or not deadline.left()) and is_done(transfer):
            return checked(transfer)
        with closing(broker.follow("transfer", transfer["id"], deadline)) as messages:
            for name, body in messages:
                if name == "transfer":
                    transfer = body
                    if is_done(transfer):
                        return checked(transfer)
                elif on_event:
                    on_event(body)
        if has_ended(transfer):
            return checked(transfer)
        raise deadline.passed(f"transfer {transfer['id']} was last seen {transfer['state']}, and is not cancelled")
    except Error as error:
        error.transfer = error.transfer or transfer
        raise
    except KeyboardInterrupt:
        display.clear()
        log.warning("transfer %s goes on; `spanlease cancel %s` ends it", transfer["id"], transfer["id"])
        raise
    finally:
        display.clear()
