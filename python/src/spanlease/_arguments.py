"""Turns Python arguments into the bodies of requests. What can be judged only with the broker's help is left to it."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, TypedDict, cast

from . import types
from ._errors import InvalidRequest, NotFound
from ._units import Duration, Size, Time, bits_per_second, byte_count, microseconds, timestamp, whole_seconds

Strings: TypeAlias = str | Iterable[str]
"""One, or several."""


class QuoteArguments(TypedDict, total=False):
    """Each is the flag of that name of `spanlease quote` and `spanlease copy`. None is the same as leaving one out."""

    within: Duration | None
    by: Time | None
    start: Time | None
    max_rate: str | None
    file_count: int | None
    via: Strings | None


class CopyArguments(QuoteArguments, total=False):
    """Each is the flag of that name of `spanlease copy`, unless it says otherwise."""

    size: Size | None
    reservation: str | None
    labels: Mapping[str, str] | None
    dry_run: bool
    verify: bool
    """Copies nothing, and compares checksums, as `spanlease verify` does."""
    idempotency_key: str | None
    """Within 24 hours, the same key and arguments give the same transfer, even to another process."""

    filters: Iterable[types.Filter] | None
    """Such as [{"include": "*.tar"}]. The first rule that matches decides: these, then `exclude`, then `include`."""
    exclude: Strings | None
    include: Strings | None
    files: Strings | None
    """Only these paths below the source."""
    source_list: str | None
    min_age: Duration | None
    max_pairs: int | None
    links: types.Links | None

    compare: types.Compare | None
    overwrite: types.Overwrite | None
    """`never` is --no-clobber, and `unless_newer` is --update."""
    delete: bool
    max_delete: int | None
    allow_empty_source: bool
    owner: bool
    acls: bool
    xattrs: bool
    chmod: str | None
    chown: str | None

    atomic: bool
    replace: bool
    keep: int | None
    latest: bool | str | None
    markers: Strings | None

    compress: types.AutoOrOff | None
    delta: types.AutoOrOff | None
    base: str | None
    source_base: str | None


class ReserveArguments(TypedDict, total=False):
    """Each is the flag of that name of `spanlease reserve`, unless it says otherwise."""

    duration: Duration | None
    """The flag --for."""
    until: Time | None
    start: Time | None
    extend: Duration | None
    """Near its end, the reservation is made this much longer if there is room, as often as the block needs."""
    burst: str | None
    max_rtt: Duration | None
    protect: bool
    shape: types.Shape | None
    pairs: Iterable[tuple[str, str]] | None
    prefixes: Mapping[str, Strings] | None
    dscp: int | None
    purpose: types.Purpose | None
    labels: Mapping[str, str] | None


def strings(given: Strings) -> list[str]:
    """Paths and IP networks are taken as their text."""
    is_one = isinstance(given, str | os.PathLike) or hasattr(given, "prefixlen")
    return [str(given)] if is_one else [str(item) for item in given]


def flatten(given: Iterable[Strings]) -> list[str]:
    return [item for some in given for item in strings(some)]


def nets(given: Mapping[str, Strings]) -> dict[str, list[str]]:
    return {endpoint: strings(prefixes) for endpoint, prefixes in given.items()}


def location(text: str) -> types.Location:
    endpoint, colon, path = str(text).partition(":")
    if not colon:
        raise InvalidRequest(f"write {str(text)!r} as ENDPOINT:/PATH, such as 'hq:/samples'")
    return {"endpoint": endpoint, "path": path}


def socket(text: str) -> types.Socket:
    endpoint, equals, address = text.partition("=")
    if not equals:
        raise InvalidRequest(f"write {text!r} as ENDPOINT=ADDR:PORT, such as 'hq=127.0.0.1:7100'")
    return {"endpoint": endpoint.strip(), "address": address.strip().replace("localhost:", "127.0.0.1:")}


def task_id(task: str | Mapping[str, object]) -> str:
    id = str(task["id"] if isinstance(task, Mapping) else task).strip()
    if not re.fullmatch(r"[0-9a-fA-F-]+", id):
        raise NotFound(f"there is no task {id!r}")
    return id


def idempotency_key(key: str | None) -> str | None:
    if key is not None and not re.fullmatch(r"[!-~]([ -~]*[!-~])?", key):
        raise InvalidRequest("idempotency_key: use printable ASCII, with no space at either end")
    return key


def _path(given: object) -> str:
    """One at an endpoint that other arguments name."""
    if named := re.fullmatch(r"\w[\w./-]*:(/.*)", str(given)):
        raise InvalidRequest(f"leave the endpoint out, and write {named[1]!r}")
    if not str(given).strip():
        raise InvalidRequest("write a path from the endpoint's root, such as '/models/step-100'")
    return str(given)


# The arguments that the API names or spells differently: each one's field, and how to get that field's value.
CONVERSIONS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "base": ("base", _path),
    "burst": ("burst_bps", bits_per_second),
    "by": ("deadline", timestamp),
    "duration": ("duration_s", whole_seconds),
    "exclude": ("exclude", lambda globs: [{"exclude": glob} for glob in strings(globs)]),
    "extend": ("extend_s", whole_seconds),
    "files": ("files", strings),
    "filters": ("filters", list),
    "include": ("include", lambda globs: [{"include": glob} for glob in strings(globs)]),
    "labels": ("labels", dict),
    "latest": ("latest", lambda name: "latest" if name is True else name or None),
    "lease": ("lease_s", whole_seconds),
    "markers": ("markers", strings),
    "max_rate": ("max_rate_bps", bits_per_second),
    "max_rtt": ("max_rtt_us", microseconds),
    "min_age": ("min_age_s", whole_seconds),
    "pairs": ("pairs", lambda pairs: [list(pair) for pair in pairs]),
    "prefixes": ("prefixes", nets),
    "rate": ("rate_bps", bits_per_second),
    "reservation": ("reservation_id", task_id),
    "size": ("size_bytes", byte_count),
    "source_base": ("source_base", _path),
    "source_list": ("files_from", _path),
    "start": ("start", timestamp),
    "until": ("end", timestamp),
    "via": ("via", strings),
    "within": ("within_s", whole_seconds),
}


def _fields(declared: type, arguments: Mapping[str, object], **more: object) -> dict[str, Any]:
    if unknown := sorted(arguments.keys() - declared.__annotations__.keys()):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}; spanlease.{declared.__name__} lists them all")
    fields = {}
    for name, value in {**arguments, **more}.items():
        field, convert = CONVERSIONS.get(name, (name, lambda same: same))
        try:
            if value is not None:
                fields[field] = convert(value)
        except InvalidRequest as error:
            raise InvalidRequest(f"{name}: {error}") from None
    return fields


def new_transfer(source: str, destinations: Iterable[Strings], arguments: CopyArguments) -> types.NewTransfer:
    fields = _fields(CopyArguments, arguments)
    fields.pop("idempotency_key", None)
    if fields.get("include") == []:
        raise InvalidRequest("include: it has no patterns, so every file would be taken")
    fields["filters"] = [rule for name in ("filters", "exclude", "include") for rule in fields.pop(name, [])]
    options = {name: fields.pop(name) for name in types.CopyOptions.__annotations__ if name in fields}
    places = {"source": location(source), "destinations": [location(it) for it in flatten(destinations)]}
    return cast(types.NewTransfer, {**places, **fields, "options": options})


def new_quote(source: str, destinations: Iterable[Strings], size: Size, arguments: QuoteArguments) -> types.NewQuote:
    fields = _fields(QuoteArguments, arguments, size=size)
    return cast(types.NewQuote, {"source": source, "destinations": flatten(destinations), **fields})


def new_reservation(
    endpoints: Iterable[Strings], rate: str, lease: Duration, arguments: ReserveArguments
) -> types.NewReservation:
    fields = _fields(ReserveArguments, arguments, rate=rate, lease=lease)
    if ("duration_s" in fields) == ("end" in fields):
        raise InvalidRequest("give either duration or until")
    return cast(types.NewReservation, {"endpoints": flatten(endpoints), **fields})
