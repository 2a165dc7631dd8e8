"""One exception for each exit code of the command line."""

from typing import ClassVar

from .types import Alternative, Code, Failure, Refusal, Reservation, Transfer


class Error(Exception):
    """The base of all that Spanlease raises.

    `code` and `field` are the broker's, if it gave any. `transfer` or `reservation` is the task as it was last seen.
    """

    exit_code: ClassVar[int] = 1
    code: Code | None = None
    field: str | None = None
    transfer: Transfer | None = None
    reservation: Reservation | None = None


class Failed(Error):
    """It could not go on, as when the storage fails or the agents cannot reach each other."""


class InvalidRequest(Error, ValueError):
    """An argument or the context file is wrong, or the request does not fit what is there."""

    exit_code = 2


class NotFound(Error):
    """There is no such endpoint, path or task."""

    exit_code = 3


class NotAllowed(Error):
    """The token is not valid or lacks the right, or the broker's certificate is not trusted."""

    exit_code = 4


class TryAgain(Error):
    """The broker or an agent is away, or a limit is reached."""

    exit_code = 5


class Partial(Error):
    """The transfer has ended, but some files failed, or some destinations did not succeed."""

    exit_code = 6


class Refused(Error):
    """There is no capacity for it."""

    exit_code = 7
    refusal: Refusal | None = None

    @property
    def alternatives(self) -> list[Alternative]:
        """The changes to the request that were found to fit."""
        return self.refusal["alternatives"] if self.refusal else []


class TimedOut(Error, TimeoutError):
    """The wait has passed its `timeout`. A transfer goes on."""

    exit_code = 8


class Cancelled(Error):
    """Somebody has cancelled it, or a reservation's lease has lapsed."""

    exit_code = 9


CLASS_OF_CODE: dict[Code, type[Error]] = {
    "invalid_request": InvalidRequest,
    "too_large": InvalidRequest,
    "already_exists": InvalidRequest,
    "in_use": InvalidRequest,
    "idempotency_mismatch": InvalidRequest,
    "wrong_state": InvalidRequest,
    "not_found": NotFound,
    "no_capacity": Refused,
    "unauthenticated": NotAllowed,
    "forbidden": NotAllowed,
    "limit_reached": TryAgain,
    "precondition_failed": TryAgain,
    "endpoint_offline": TryAgain,
    "unavailable": TryAgain,
}


def from_refusal(refusal: Refusal) -> Refused:
    offers = [f"would fit: {alternative['description']}" for alternative in refusal["alternatives"]]
    error = Refused("\n".join([refusal["detail"], *offers]))
    error.code, error.refusal = "no_capacity", refusal
    return error


def from_failure(failure: Failure, prefix: str = "") -> Error:
    refusal, field = failure.get("refusal"), failure.get("field")
    message = f"{prefix}{field}: {failure['detail']}" if field else prefix + failure["detail"]
    error = from_refusal(refusal) if refusal else CLASS_OF_CODE.get(failure["code"], Failed)(message)
    error.code, error.field = failure["code"], field
    return error


def _shortfall(transfer: Transfer) -> str:
    branches = transfer.get("destinations", [])
    short = [branch for branch in branches if branch["state"] != "succeeded"]
    if short and len(branches) > 1:
        names = ", ".join(f"{branch['endpoint']} ({branch.get('notice') or branch['state']})" for branch in short)
        return f"{len(short)} of {len(branches)} destinations did not succeed: {names}"
    examples = [f"{it['path']}: {it['reason']}" for it in transfer["problems"] if not it["skipped"]]
    return "; ".join([f"{transfer['files']['failed']} of {transfer['files']['found']} files failed", *examples[:3]])


def from_transfer(transfer: Transfer) -> Error | None:
    """What has gone wrong with it, if anything has."""
    name, state = f"transfer {transfer['id']}", transfer["state"]
    error: Error
    if failure := transfer.get("error"):
        error = from_failure(failure, f"{name} failed: ")
    elif state == "refused":
        refusal = transfer.get("refusal")
        error = from_refusal(refusal) if refusal else Refused(f"{name} was refused")
    elif state == "partial":
        error = Partial(f"{name} is only partly done: {_shortfall(transfer)}")
    elif state == "cancelled":
        error = Cancelled(f"{name} was cancelled; the files that arrived stay")
    elif state == "failed":
        error = Failed(f"{name} failed")
    else:
        return None
    error.transfer = transfer
    return error


def from_ended_reservation(reservation: Reservation) -> Error:
    name, notice = f"reservation {reservation['id']}", reservation.get("notice")
    error: Error
    if refusal := reservation.get("refusal"):
        error = from_refusal(refusal)
    elif reservation["state"] == "cancelled":
        error = Cancelled(f"{name} was cancelled, or its lease has lapsed")
    else:
        error = Failed(f"{name} has ended: {notice or 'it was released, or its window is over'}")
    error.reservation = reservation
    return error
