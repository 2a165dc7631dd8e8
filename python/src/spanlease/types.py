"""The bodies of the REST API. Generated from openapi/spanlease.json by python/generate-types.sh: do not edit."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias, TypedDict

from typing_extensions import NotRequired


class Alternative(TypedDict):
    """A request that was found to fit: the refused one with these fields replaced."""

    change: dict[str, Any]
    """Fields of the request. One that is null is to be left out."""
    description: str


class Attempt(TypedDict):
    at: str
    error: NotRequired[str | None]
    """Why there was no answer."""
    status: NotRequired[int | None]
    """The answer's HTTP status."""


AutoOrOff: TypeAlias = Literal["auto", "off"]


CapacitySource: TypeAlias = Literal["declared", "assumed", "self_test", "reached", "transfers"]


Check: TypeAlias = Literal["reachability", "delay", "mtu", "buffers", "clock", "rdma", "locked_memory", "routing"]


Code: TypeAlias = Literal[
    "invalid_request",
    "unauthenticated",
    "forbidden",
    "not_found",
    "method_not_allowed",
    "already_exists",
    "in_use",
    "idempotency_mismatch",
    "precondition_failed",
    "too_large",
    "limit_reached",
    "endpoint_offline",
    "no_capacity",
    "wrong_state",
    "unreachable",
    "no_space",
    "storage_error",
    "unavailable",
    "internal",
]
"""What went wrong, for programs. A code keeps its meaning; new ones may appear."""


Compare: TypeAlias = Literal["existence", "size", "size_and_time", "checksum"]
"""What makes a file at the destination count as unchanged."""


class Constraint(TypedDict):
    """Something that limits a promise or a rate, in words."""

    remedy: str
    """What would raise it."""
    source: str
    """Where its figure comes from."""
    what: str


class ControllerCall2(TypedDict):
    """Answered by 200 with `Holdings`."""

    type: Literal["allocation.list"]


class Deadlines(TypedDict):
    """The transfers that were promised a deadline, and have ended in the last 30 days."""

    delivered_bytes: int
    """What those that succeeded, in time or not, have copied."""
    failed: int
    """They ended in time, but some or all files failed."""
    kept: int
    """They had copied everything in time."""
    missed: int
    """They were still running at their deadlines."""
    promised_ms: int
    """Their times from start to deadline, added up."""
    taken_ms: int
    """Their times from start to end, added up."""


DeliveryState: TypeAlias = Literal["pending", "delivered", "failed"]


DependentKind: TypeAlias = Literal["agent", "invite", "session", "token"]


class Drain(TypedDict):
    """A time in which nothing is planned on a link."""

    end: NotRequired[str | None]
    """Null for as long as the drain is not lifted."""
    start: NotRequired[str | None]
    """Null for now."""


DriverKind: TypeAlias = Literal["webhook", "restconf", "nsi", "fabric"]
"""How the broker talks to a controller."""


Edit: TypeAlias = Literal["added", "removed", "changed"]


EndpointRef: TypeAlias = str
"""An endpoint as `name`, or as `tenant/name`."""


Enforcer: TypeAlias = Literal["controller", "agents", "none"]
"""Who keeps other traffic out of a booking."""


EventKind: TypeAlias = Literal[
    "submitted",
    "scanned",
    "admitted",
    "state_changed",
    "rate_changed",
    "released",
    "path_changed",
    "controller_refused",
    "controller_failed",
    "grant_refused",
    "restarted",
    "at_risk",
    "on_track",
    "late",
    "destination_ended",
    "changed",
    "replanned",
    "service_changed",
    "ending_soon",
    "run_started",
    "run_skipped",
    "run_refused",
    "run_late",
    "run_failed",
    "run_succeeded",
    "needs_attention",
    "other",
]


class ExpectedRun(TypedDict):
    booked: bool
    """Room for that much is booked already. Only a schedule with a deadline, one destination and no `via` books ahead."""
    files: int
    risk: NotRequired[str | None]
    """Why it would not fit."""
    runs: int
    """How many runs that is from."""
    size_bytes: int


Figure: TypeAlias = Literal["packets", "hashing", "reading", "writing", "reading_files", "writing_files", "listing"]
"""
Something that an endpoint does at a limited speed. `packets`, `hashing`, `reading` and `writing` are in bit/s, and the
others in files per second.
"""


class FileCounts(TypedDict):
    """Everything but directories, plus directories that failed. At the end, `found` is the sum of the rest."""

    copied: int
    """Verified and durable under their final names."""
    failed: int
    found: int
    skipped: int
    """Devices, sockets and FIFOs, files that are too young, and those that may not be overwritten."""
    unchanged: int
    """Already there, as far as the comparison goes."""


FileKind: TypeAlias = Literal["file", "directory", "symlink", "other"]


class FilePath(TypedDict):
    """A name or path, which may be any bytes."""

    path: str
    """Bytes that are not UTF-8 are shown as U+FFFD."""
    path_base64: NotRequired[str | None]
    """The exact bytes, if they are not UTF-8."""


class FileProblem(TypedDict):
    path: str
    """Below the transfer's directory. Control characters and bytes that are not UTF-8 are spelt out."""
    reason: str
    skipped: bool


class Filter1(TypedDict):
    """
    A glob. It matches the end of a path, or with a leading `/` all of it. With a trailing `/` it matches only
    directories. `*` stays within one name, `**` spans directories, and `{000..123}` is any of those numbers.
    """

    include: str


class Filter2(TypedDict):
    """
    A glob. It matches the end of a path, or with a leading `/` all of it. With a trailing `/` it matches only
    directories. `*` stays within one name, `**` spans directories, and `{000..123}` is any of those numbers.
    """

    exclude: str


Filter: TypeAlias = Filter1 | Filter2
"""
A glob. It matches the end of a path, or with a leading `/` all of it. With a trailing `/` it matches only
directories. `*` stays within one name, `**` spans directories, and `{000..123}` is any of those numbers.
"""


class GrantKey(TypedDict):
    """An Ed25519 key that signs grants."""

    kid: str
    x: str
    """The public key in base64url, as in a JWK."""


Limit: TypeAlias = Literal["grant", "path", "source_disk", "destination_disk", "cpu"]
"""What keeps a running transfer from going faster."""


Links: TypeAlias = Literal["keep", "outside", "follow"]
"""Which symbolic links are replaced by what they lead to. Nothing outside the endpoint's root is ever read."""


class Money(TypedDict):
    amount: str
    """A decimal number."""
    currency: str


Month: TypeAlias = str
"""A calendar month in UTC."""


Name: TypeAlias = str
"""Up to 63 letters, digits, `-`, `_` and `.`, starting with a letter or digit. Letter case is ignored."""


class NewCheckup(TypedDict):
    destination: EndpointRef
    source: EndpointRef


class NewRoute(TypedDict):
    nets: dict[str, list[str]]
    """For each of two or more endpoints, the prefixes of the hosts behind its gateway."""


class NewTenant(TypedDict):
    name: Name


class NewWebhook(TypedDict):
    events: NotRequired[list[EventKind] | None]
    """The default is every kind but `rate_changed`. `needs_attention` is all that somebody should look at."""
    url: str
    """https at a public address, unless the operator has allowed the address."""


class OidcProvider(TypedDict):
    client_id: str
    issuer: str
    redirect_uri: str
    """Register this with the provider."""


class OpenInvite(TypedDict):
    """One that has neither been used nor expired."""

    created_at: str
    endpoint: Name
    expires_at: str
    id: str
    tenant: Name


Outcome: TypeAlias = Literal["copied", "unchanged", "skipped", "failed", "deleted", "would_copy", "would_delete"]
"""Reports store these by position, so a new one goes at the end."""


Overwrite: TypeAlias = Literal["always", "unless_newer", "never"]
"""When a file that differs is replaced."""


class Item(TypedDict):
    action: str
    """The operation's id in this document."""
    actor: str
    address: NotRequired[str | None]
    at: str
    detail: NotRequired[str | None]
    """Those of the request's fields that hold no secret and no file's name, in JSON."""
    id: str
    refusal: NotRequired[str | None]
    """Set if it was turned down: an error's `code`, or why a task that was made is `refused`."""
    status: NotRequired[int | None]
    """The answer's HTTP status. Null if the broker stopped, or the client left, before it."""
    subject: NotRequired[str | None]
    """The name that the user, token, endpoint, agent, invite or inbox in the route had at the time."""
    target: str
    """The route, followed by the id of what was created."""
    tenant: NotRequired[Name | None]
    token_id: NotRequired[str | None]
    """The token or session that was used."""
    token_name: NotRequired[str | None]
    """Its name, if that is an API token."""


class PageAuditEntry(TypedDict):
    """One page of a list."""

    items: list[Item]
    next_cursor: NotRequired[str | None]
    """Pass this as `cursor` for the next page. Null on the last one."""


class Item2(TypedDict):
    attempts: list[Attempt]
    created_at: str
    id: str
    """Every attempt has this as `webhook-id`."""
    next_attempt_at: NotRequired[str | None]
    state: DeliveryState
    task_id: NotRequired[str | None]
    type: str


class PageDelivery(TypedDict):
    """One page of a list."""

    items: list[Item2]
    next_cursor: NotRequired[str | None]
    """Pass this as `cursor` for the next page. Null on the last one."""


class Item4(FilePath):
    kind: FileKind
    modified_at: NotRequired[str | None]
    size_bytes: int


class PageFileEntry(TypedDict):
    """One page of a list."""

    items: list[Item4]
    next_cursor: NotRequired[str | None]
    """Pass this as `cursor` for the next page. Null on the last one."""


class Item5(FilePath):
    blake3: NotRequired[str | None]
    """In hex. Null unless the transfer read the whole file."""
    kind: FileKind
    reason: NotRequired[str | None]
    result: Outcome
    saved_bytes: NotRequired[int]
    """How much of it did not have to cross the WAN, for compression and deltas."""
    size_bytes: int


class PageFileResult(TypedDict):
    """One page of a list."""

    items: list[Item5]
    next_cursor: NotRequired[str | None]
    """Pass this as `cursor` for the next page. Null on the last one."""


class Item8(TypedDict):
    """One that has neither been used nor expired."""

    created_at: str
    endpoint: Name
    expires_at: str
    id: str
    tenant: Name


class PageOpenInvite(TypedDict):
    """One page of a list."""

    items: list[Item8]
    next_cursor: NotRequired[str | None]
    """Pass this as `cursor` for the next page. Null on the last one."""


PathState: TypeAlias = Literal["connecting", "up", "degraded", "recovering", "down", "unused", "unknown"]


Permission: TypeAlias = Literal["add", "replace", "delete"]
"""What a guest may do in an inbox, beside listing it. Each allows all that the one before it does."""


Pin: TypeAlias = str
"""The SHA-256 of a public key, written as curl's `--pinnedpubkey` takes it."""


class Prefixes(TypedDict):
    """
    Traffic between hosts that bypasses the agents, such as native RoCE.

    A packet matches when it travels between a `source` and a `destination` prefix, either way, and has the DSCP if
    one is given.
    """

    destination: list[str]
    dscp: NotRequired[int | None]
    preference: int
    """Where several allocations match a packet, it takes the one with the lowest number whose links are up."""
    source: list[str]


class Price(TypedDict):
    amount: str
    """A decimal number, rounded to hundredths."""
    currency: str
    tariff: Name


class Prices(TypedDict):
    """An operator's prices. Each is a decimal number from 0 to 1,000,000,000."""

    currency: str
    """Three capital letters, as in ISO 4217."""
    per_deadline_gbps: NotRequired[str]
    """For each Gbit/s that a transfer must average to meet its deadline."""
    per_gbps_hour: NotRequired[str]
    """For each guaranteed Gbit/s of a reservation, for each hour, pair and protecting path."""
    per_tb: NotRequired[str]
    """For each 10^12 bytes of a transfer."""


Purpose: TypeAlias = Literal["training", "inference", "access"]
"""A label for people. It does not change how a reservation is planned."""


Rate: TypeAlias = int
"""Bits per second at the IP level."""


class RateStep(TypedDict):
    end: str
    rate_bps: Rate
    start: str


class RdmaHealth(TypedDict):
    encrypted: bool
    """False only where both agents run with `--rdma-plaintext` for every link of the path."""
    queue_pairs: int


class RdmaPort(TypedDict):
    """One RoCE v2 address of a device's port."""

    device: str
    gid: str
    gid_index: int
    mtu_bytes: int
    """The most payload in one packet."""
    port: int


class Refusal(TypedDict):
    alternatives: list[Alternative]
    bottlenecks: list[str]
    """The links, endpoints or limits that stand in the way."""
    detail: str
    earliest_deadline: NotRequired[str | None]
    """For a transfer, the earliest deadline that fits, with a few seconds in which to submit it."""
    earliest_within_s: NotRequired[int | None]
    """The least `within_s` that fits if it is submitted in those seconds."""
    limits: NotRequired[list[Constraint]]
    """The bottlenecks in full."""


class Removal(TypedDict):
    """What removing a path has done, or in a dry run would do."""

    deleted: int
    """How many are no longer there."""
    dry_run: bool
    failed: int
    """How many could not be deleted, or had changed since they were found."""
    found: int
    """Files, links and directories at and below the path."""
    freeing: bool
    """The directory has been renamed away, and not all of its space is free yet. The agent goes on with that."""
    paths: list[str]
    """The first 20 of them, from the path's own name on."""
    problems: list[FileProblem]
    """The first 100 of those."""
    remaining: int
    """How many there was no time for. The same request goes on with them."""
    size_bytes: int


class Rename(TypedDict):
    """A new name for a site or a tenant."""

    name: Name


class ReservationChange(TypedDict):
    """What is left out stays as it is."""

    burst_bps: NotRequired[Rate | None]
    duration_s: NotRequired[int | None]
    """Counted from the start."""
    end: NotRequired[str | None]
    rate_bps: NotRequired[Rate | None]
    start: NotRequired[str | None]
    """Only before it has begun. The duration stays, unless that or the end is given too."""


Role: TypeAlias = Literal["viewer", "member", "admin"]
"""Each may do all that the one before it may."""


RootedPath: TypeAlias = str
"""A path below an endpoint's root, of at most 4,096 bytes and without `..`. `/` is the root itself."""


class S3Access(TypedDict):
    """The endpoint is the share's `url`, and the secret key is its `token`."""

    access_key_id: str
    bucket: str
    region: str


class Savings(TypedDict):
    """File bytes that have arrived without crossing the WAN."""

    compression_bytes: int
    delta_bytes: int
    """Made from what the destination had: its own copy of a file, or the base."""


Scope: TypeAlias = Literal["transfers", "reservations", "endpoints", "usage", "access", "network"]
"""A part of the API to which a token can be limited."""


Secret: TypeAlias = str
"""A credential. It is serialised as it is, but never shown by `Debug`."""


ServiceKind: TypeAlias = Literal["forward", "share", "route"]


ServiceState: TypeAlias = Literal["pending", "active", "failed", "closed"]


class Session(TypedDict):
    """Whom a request stands for."""

    csrf_token: NotRequired[Secret | None]
    expires_at: NotRequired[str | None]
    has_password: bool
    name: str
    """The user's name, or `token NAME`."""
    role: Role
    scopes: NotRequired[list[Scope] | None]
    """Null for all."""
    tenant: NotRequired[Name | None]
    user_id: NotRequired[str | None]


Shape: TypeAlias = Literal["mesh", "ring"]


class SignIn(TypedDict):
    name: str
    password: Secret
    tenant: NotRequired[Name | None]


class SignInLink(TypedDict):
    """It signs one browser in, with the rights of the token that made it."""

    expires_at: str
    url: Secret


class SignInMethods(TypedDict):
    """How users can sign in, beside passwords and links."""

    oidc: bool


class Site(TypedDict):
    name: Name


class Socket(TypedDict):
    """A TCP address as an endpoint's gateway sees it."""

    address: str
    endpoint: EndpointRef


State: TypeAlias = Literal[
    "scanning", "scheduled", "running", "paused", "succeeded", "partial", "failed", "refused", "cancelled"
]


class Steering(TypedDict):
    """
    Which packets belong to an allocation, both ways.

    Either agent may dial, from a port that changes, to the other's listening port. So a UDP packet matches when it
    travels between the two addresses and uses `source_port` at the source end or `destination_port` at the other.
    """

    destination_address: str
    destination_port: int
    dscp: int
    roce: NotRequired[bool]
    """RoCE belongs here too: UDP to port 4791 between the two addresses, with this DSCP. Only a controller sets it."""
    source_address: str
    source_port: int


class Tariff(TypedDict):
    name: Name
    """The tariff named `default` applies to every tenant that has no other."""
    prices: Prices


TaskKind: TypeAlias = Literal["transfer", "reservation", "schedule"]


class Terms(TypedDict):
    """What an operator allows a tenant. What is left out takes its default."""

    dscps: NotRequired[list[int]]
    """The DSCPs that its reservations may name."""
    max_tasks: NotRequired[int]
    """The most unfinished transfers, reservations and schedules."""
    prefixes: NotRequired[list[str]]
    """Its reservations may name these and parts of them."""
    quota_bps: NotRequired[Rate | None]
    tariff: NotRequired[Name | None]
    weight: NotRequired[int]
    """Its part of spare capacity, against other tenants' weights."""


class TermsChange(TypedDict):
    """What is left out stays as it is."""

    dscps: NotRequired[list[int] | None]
    """The DSCPs that its reservations may name."""
    max_tasks: NotRequired[int | None]
    prefixes: NotRequired[list[str] | None]
    """Replaces them all."""
    quota_bps: NotRequired[Rate | None]
    tariff: NotRequired[Name | None]
    weight: NotRequired[int | None]


class Tier(TypedDict):
    """A bandwidth that a carrier sells."""

    price_per_hour: NotRequired[str]
    """A decimal number, in one currency for all carriers."""
    rate_bps: Rate
    """Each way, in whole Mbit/s."""


class Token(TypedDict):
    created_at: str
    current: bool
    """This request rests on it."""
    expires_at: NotRequired[str | None]
    id: str
    last_used_at: NotRequired[str | None]
    """To within a minute."""
    name: str
    role: Role
    scopes: NotRequired[list[Scope] | None]
    """Null for all."""
    tenant: NotRequired[Name | None]
    user: NotRequired[str | None]
    """Whose it is. It has no higher role than that user has now, and is revoked with the user."""


class TopologyFile(TypedDict):
    toml: str
    """What `spanlease topology apply` reads."""


class TrafficReading(TypedDict):
    at: str
    link: Name
    rate_bps: int
    """In the busier direction, without Spanlease's own. It may be 0."""


class TrafficReadings(TypedDict):
    """What others have sent on shared links. A reading takes the place of an earlier one for the same link and minute."""

    readings: list[TrafficReading]


class TransferChange(TypedDict):
    """What is left out stays as it is."""

    deadline: NotRequired[str | None]
    max_rate_bps: NotRequired[Rate | None]
    within_s: NotRequired[int | None]
    """The deadline, in seconds from now, or from the start if that is still to come."""


Transport: TypeAlias = Literal["quic", "tcp", "rdma"]


TreeHop = TypedDict(
    "TreeHop",
    {
        "from": EndpointRef,
        "links": list[Name],
        "to": EndpointRef,
    },
)


class Usage(TypedDict):
    delivered_bytes: int
    """What has crossed the WAN, after compression and deltas."""
    reserved_bit_seconds: int
    """The reserved rate, summed over time."""


class User(TypedDict):
    created_at: str
    has_password: bool
    id: str
    last_sign_in_at: NotRequired[str | None]
    name: str
    role: Role
    tenant: NotRequired[Name | None]


class UserChange(TypedDict):
    """What is left out stays as it is."""

    password: NotRequired[Secret | None]
    role: NotRequired[Role | None]


Verdict: TypeAlias = Literal["ok", "warning", "failed"]


class Version(TypedDict):
    """Orders the changes to one allocation or grant. A receiver refuses a version below the one it holds."""

    epoch: int
    """Rises whenever another broker process takes over planning."""
    sequence: int


class Webhook(TypedDict):
    created_at: str
    events: NotRequired[list[EventKind] | None]
    failed: int
    """How many in the log have been given up."""
    id: str
    pending: int
    """How many deliveries are still being tried."""
    secret: NotRequired[Secret | None]
    url: str


class AttachmentPoint(TypedDict):
    """Where one end of a link meets the carrier's network."""

    link: Name
    node: str
    """The carrier's id for its edge node. For NSI, the STP with its VLAN."""
    port: NotRequired[str | None]
    """The carrier's id for the port on that node."""
    site: Name


class AuditEntry(TypedDict):
    action: str
    """The operation's id in this document."""
    actor: str
    address: NotRequired[str | None]
    at: str
    detail: NotRequired[str | None]
    """Those of the request's fields that hold no secret and no file's name, in JSON."""
    id: str
    refusal: NotRequired[str | None]
    """Set if it was turned down: an error's `code`, or why a task that was made is `refused`."""
    status: NotRequired[int | None]
    """The answer's HTTP status. Null if the broker stopped, or the client left, before it."""
    subject: NotRequired[str | None]
    """The name that the user, token, endpoint, agent, invite or inbox in the route had at the time."""
    target: str
    """The route, followed by the id of what was created."""
    tenant: NotRequired[Name | None]
    token_id: NotRequired[str | None]
    """The token or session that was used."""
    token_name: NotRequired[str | None]
    """Its name, if that is an API token."""


class Availability(TypedDict):
    """What a reservation between two endpoints could have, without moving any transfer."""

    capacity_bps: Rate
    """If nothing were booked."""
    steps: list[RateStep]
    """Each with the least that is free within it."""


class CalendarStep(TypedDict):
    """Rates are the most at any moment of the step: from the link's first site, then from its second."""

    booked_bps: list[Rate]
    drained: bool
    """A drain covers some of it."""
    end: str
    fixed_bps: list[Rate]
    """The part that the planner cannot move to make room."""
    start: str


class Capacity(TypedDict):
    figure: Figure
    measured: NotRequired[int | None]
    """The latest measurement, before any margin. A declaration overrides it."""
    measured_at: NotRequired[str | None]
    planned: int
    """What the planner uses."""
    samples: int
    """How many measurements from transfers it rests on."""
    source: CapacitySource


class CarrierSettings(TypedDict):
    """What a carrier sells, and how its driver finds its circuits."""

    connections: NotRequired[dict[str, str]]
    """For Fabric: each link's connection."""
    min_period_ms: NotRequired[int]
    """Each raise is billed for at least this long. At most 31 days."""
    provider_nsa: NotRequired[str | None]
    """For NSI: the URN of the provider's agent."""
    reply_to: NotRequired[str | None]
    """For NSI: where the provider sends its answers. The broker that plans listens on this URL's port."""
    requester_nsa: NotRequired[str | None]
    """For NSI: the URN under which the provider knows this broker."""
    tiers: list[Tier]
    """1 to 32, in any order. A Fabric connection rests at the lowest, and an NSI circuit is then gone."""


class Circuit(TypedDict):
    """One link's circuit at a carrier."""

    booked: list[RateStep]
    """What a carrier with a calendar has confirmed. At most the first 100."""
    error: NotRequired[str | None]
    """Why it cannot be read or changed."""
    link: Name
    ordered_bps: Rate
    """What it is asked for now. The two differ while a change is under way."""
    planned: list[RateStep]
    """The raises that have not ended, each from when it is ordered. At most the first 100."""
    rate_bps: Rate
    """What the carrier last said that it carries."""
    refusal: NotRequired[str | None]
    """Its last refusal, while the planner still keeps to that."""


class Condition(TypedDict):
    """What holds for a link beside its entry in the topology."""

    down: NotRequired[bool]
    """Its controller has reported it down."""
    drain: NotRequired[Drain | None]
    reported_capacity_bps: NotRequired[Rate | None]


class Controller(TypedDict):
    attachments: list[AttachmentPoint]
    carrier: NotRequired[CarrierSettings | None]
    circuits: NotRequired[list[Circuit]]
    """A carrier has one for each of its links."""
    driver: DriverKind
    error: NotRequired[str | None]
    """Why it last failed to list its allocations, or to read or change a circuit. Null while it answers."""
    lead_time_ms: int
    min_interval_ms: int
    name: Name
    orphans_released: int
    """How many allocations it has been told to release because no task owned them."""
    secret: NotRequired[Secret | None]
    unknown_allocations: list[str]
    """Allocations that it holds and that may date from after the database's last backup. They are left alone."""
    url: str


class ControllerCallback1(TypedDict):
    """The whole present condition of one of this controller's links."""

    capacity_bps: NotRequired[Rate | None]
    link: Name
    type: Literal["link.changed"]
    up: bool


class ControllerCallback2(TypedDict):
    """What an allocation carries or is offered now, in its busier direction. A reservation bursts on this."""

    allocation_id: str
    rate_bps: Rate
    type: Literal["allocation.usage"]


class ControllerSettings(TypedDict):
    allow_http: NotRequired[bool]
    """Permits plain HTTP off loopback. Calls are still signed, but answers can be forged. Only for webhooks."""
    attachments: NotRequired[list[AttachmentPoint]]
    """For RESTCONF and NSI: both ends of each of the controller's links."""
    ca_pem: NotRequired[str | None]
    """The only certificate authority to trust for this controller, in PEM."""
    carrier: NotRequired[CarrierSettings | None]
    credentials: NotRequired[Secret | None]
    driver: NotRequired[DriverKind]
    """It cannot be changed later."""
    lead_time_ms: NotRequired[int]
    """How long the controller usually needs for a change. At most two minutes, or six hours for NSI and Fabric."""
    min_interval_ms: NotRequired[int]
    """The least time between two changes to one allocation. At most two minutes."""
    secret: NotRequired[Secret | None]
    url: str
    """Where calls are posted, the RESTCONF root, the NSI provider's endpoint, or the root of Equinix's API."""


class CopyOptions(TypedDict):
    acls: NotRequired[bool]
    """Keeps POSIX and NFSv4 ACLs. The destination's agent must run with `--allow-metadata acls`."""
    allow_empty_source: NotRequired[bool]
    """Lets `delete` go ahead although the source has no files."""
    atomic: NotRequired[bool]
    """The destination appears only when it is complete. One that exists must be identical, unless `replace` is set."""
    base: NotRequired[RootedPath | None]
    chmod: NotRequired[str | None]
    """Changes the modes on the way, such as `644`, `a+rX` or `D750,F640`."""
    chown: NotRequired[str | None]
    """
    `USER:GROUP`, or `USER` with its login group, as the destination knows them. Its agent must run with
    `--allow-metadata owner`.
    """
    compare: NotRequired[Compare]
    compress: NotRequired[AutoOrOff]
    """Compresses what a sample shows to be worth it, as long as that is no slower."""
    delete: NotRequired[bool]
    """Deletes what the source does not have: last, and only if nothing failed. A verification counts it as failed."""
    delta: NotRequired[AutoOrOff]
    """Sends only what differs from the destination's own copy of a file, as long as reading that is no slower."""
    files_from: NotRequired[RootedPath | None]
    filters: NotRequired[list[Filter]]
    """The first that matches decides. What none matches is taken, unless the last one is an `include`."""
    keep: NotRequired[int | None]
    """With `atomic`, then removes the oldest directories beside it that `keep` has published, until this many are left."""
    latest: NotRequired[str | None]
    """With `atomic`, then points a symbolic link of this name, beside the destination, at it."""
    links: NotRequired[Links]
    markers: NotRequired[list[str]]
    """Patterns of files that are placed last, and only if nothing in their directory failed. `_SUCCESS` always is."""
    max_delete: NotRequired[int | None]
    """If more than this would be deleted, nothing is. The default is 1,000."""
    max_pairs: NotRequired[int | None]
    """Splits the transfer among no more than this many pairs of agents. The default, and the most, is 8."""
    min_age_s: NotRequired[int | None]
    """Files that were modified less than this many seconds before the transfer's start are skipped."""
    overwrite: NotRequired[Overwrite]
    owner: NotRequired[bool]
    """Keeps the numeric owner and group. The destination's agent must run with `--allow-metadata owner`."""
    replace: NotRequired[bool]
    """With `atomic`, swaps a destination that differs for the new one, in one step. `max_delete` holds for what goes."""
    source_base: NotRequired[RootedPath | None]
    xattrs: NotRequired[bool]
    """Keeps extended attributes of the `user` namespace. The destination's agent must run with `--allow-metadata xattrs`."""


class DayUsage(Usage):
    day: str


class Decision1(TypedDict):
    """The change is in force."""

    status: Literal["confirmed"]
    steering: NotRequired[Steering | None]
    tcp: NotRequired[bool]
    """TCP packets match the steering just as UDP packets do."""


class Decision2(TypedDict):
    """Nothing changed."""

    available_bps: NotRequired[Rate | None]
    reason: str
    status: Literal["refused"]


Decision: TypeAlias = Decision1 | Decision2


class Delivery(TypedDict):
    attempts: list[Attempt]
    created_at: str
    id: str
    """Every attempt has this as `webhook-id`."""
    next_attempt_at: NotRequired[str | None]
    state: DeliveryState
    task_id: NotRequired[str | None]
    type: str


class Destinations(TypedDict):
    """A tenant's limit on its transfers' destinations and its reservations' endpoints."""

    relays: NotRequired[list[Name]]
    """Up to 16 of the tenant's own endpoints, through which any of its transfers may pass. One at a site that is not allowed is not used."""
    sites: NotRequired[list[Name] | None]
    """Null for any site."""
    tenants: NotRequired[list[Name] | None]
    """The other tenants whose inboxes may be used. Null for any."""


class Difference(TypedDict):
    change: Edit
    details: list[str]
    """For a changed link, each setting with its old and new value."""
    kind: str
    """`site` or `link`."""
    name: Name


class EndedDestination(TypedDict):
    endpoint: EndpointRef
    id: str
    """As in the transfer's `destinations`."""
    state: State
    """It has the whole copy only if this is `succeeded`."""


class EndpointChange(TypedDict):
    """What is left out stays as it is. 0 takes a declaration back, so that what is measured counts again."""

    max_files_per_s: NotRequired[int | None]
    max_rate_bps: NotRequired[Rate | None]
    name: NotRequired[Name | None]
    site: NotRequired[Name | None]


class Enrolment(TypedDict):
    agent_id: str
    endpoint: Name
    grant_keys: list[GrantKey]
    """The agent obeys only grants signed by these."""
    token: Secret


class Event(TypedDict):
    at: str
    destination: NotRequired[EndedDestination | None]
    id: int
    """Rises within a task. Pass it as `Last-Event-ID` to resume."""
    kind: EventKind
    message: str
    state: State
    """The task's state after the event."""


class Failure(TypedDict):
    """Why a request or a task failed."""

    code: Code
    detail: str
    """The cause, for people."""
    field: NotRequired[str | None]
    """The request field at fault, such as `source.path`."""
    refusal: NotRequired[Refusal | None]


class FileEntry(FilePath):
    kind: FileKind
    modified_at: NotRequired[str | None]
    size_bytes: int


class FileResult(FilePath):
    blake3: NotRequired[str | None]
    """In hex. Null unless the transfer read the whole file."""
    kind: FileKind
    reason: NotRequired[str | None]
    result: Outcome
    saved_bytes: NotRequired[int]
    """How much of it did not have to cross the WAN, for compression and deltas."""
    size_bytes: int


class Finding(TypedDict):
    check: Check
    detail: str
    fix: NotRequired[str | None]
    subject: str
    """The path or endpoint that was checked."""
    verdict: Verdict


class FixedLine(TypedDict):
    between: list[Name]
    peak_rate_bps: Rate


Hop = TypedDict(
    "Hop",
    {
        "from": Name,
        "link": Name,
        "to": Name,
    },
)


class Inbox(TypedDict):
    """A directory at one tenant's endpoint that another may copy into, as `HOST/ENDPOINT:PATH`."""

    allow: NotRequired[Permission]
    created_at: str
    endpoint: Name
    guest: Name
    host: Name
    id: str
    path: NotRequired[RootedPath | None]
    site: Name


class InboxChange(TypedDict):
    allow: Permission


class Invite(TypedDict):
    context: NotRequired[dict[str, Any] | None]
    """The contents of the file that `agent run --invite` takes."""
    endpoint: Name
    expires_at: str
    id: str
    token: Secret


class IssuedToken(Token):
    """A new token with its secret, which is not shown again."""

    context: dict[str, Any]
    """The contents of a context file with this token."""
    token: Secret


class KeyDependent(TypedDict):
    """Who is cut off when a signing key is retired."""

    count: int
    """How many have this kind, tenant and name."""
    kind: DependentKind
    name: str
    """The token's name, the session's user or token, or the endpoint of the agent or invite."""
    tenant: NotRequired[Name | None]


class Link(TypedDict):
    addresses: NotRequired[list[str] | None]
    """The gateways' own addresses on this link, in the order of `between`."""
    base_rate_bps: NotRequired[Rate | None]
    between: list[Name]
    capacity_bps: Rate
    """The most that can be booked, each way."""
    controller: NotRequired[Name | None]
    delay_us: int
    """One way."""
    name: Name
    risk_groups: NotRequired[list[Name]]
    shared: NotRequired[bool]
    """Others use this link too, so no deadline is guaranteed on it."""


class LinkBooking(TypedDict):
    end: str
    id: str
    kind: TaskKind
    peak_rate_bps: Rate
    start: str
    tenant: Name


class LinkCalendar(TypedDict):
    between: list[Name]
    capacity_bps: Rate
    steps: list[CalendarStep]
    tasks: list[LinkBooking]
    """The first 100 that are booked on the link in this time."""


class LinkCode(TypedDict):
    code: Secret
    """The last part of a sign-in link."""


class LinkHistory(TypedDict):
    has_forecast: bool
    """That takes 168 such hours, and one in the last week."""
    hours: int
    """How many whole hours of the last four weeks have a reading."""
    name: Name


class Load(TypedDict):
    """What is going on over a link now. Rates are for the busier direction."""

    answers: NotRequired[bool]
    """Agents find a path over it up. With neither this nor `suspect`, nobody is trying it, and nothing is known."""
    granted_bps: NotRequired[Rate]
    """Guarantees and spare capacity together."""
    rate_bps: NotRequired[Rate]
    """As the agents measure it."""
    suspect: NotRequired[bool]
    """Agents find a path over it down, and none up."""
    tasks: NotRequired[int]
    """How many transfers and reservations have bandwidth on it."""


class Location(TypedDict):
    endpoint: EndpointRef
    path: RootedPath


class Monthly(TypedDict):
    """A schedule's next 30 days, if every run is like the one that is quoted."""

    price: NotRequired[Price | None]
    runs: int
    within_s: NotRequired[int | None]
    """How long the next run has."""


class NewAgent(TypedDict):
    """Sent with an invite as the bearer token. Repeating it with the same key gives the same agent."""

    key: Pin


class NewForward(TypedDict):
    allow_from: NotRequired[list[str]]
    """The prefixes whose hosts may connect. With none, they are the listening agent's `--allow-net` prefixes."""
    listen: Socket
    to: Socket
    """Where the other endpoint's agent connects to."""


class NewInbox(TypedDict):
    allow: NotRequired[Permission]
    """The default is `add`."""
    endpoint: Name
    """One of the caller's own."""
    guest: Name
    """The tenant that may list and write under the path."""
    path: RootedPath


class NewInvite(TypedDict):
    """Asks for a single-use invite. An operator's request creates the endpoint if it is new, and never changes one."""

    endpoint: Name
    expires_in_s: NotRequired[int | None]
    """The default is 24 hours, and the most 30 days."""
    max_files_per_s: NotRequired[int | None]
    max_rate_bps: NotRequired[Rate | None]
    site: NotRequired[Name | None]
    tenant: NotRequired[Name | None]


class NewOidcProvider(TypedDict):
    ca_pem: NotRequired[str | None]
    """The authority to trust for the provider, in place of the system's."""
    client_id: str
    client_secret: NotRequired[Secret | None]
    issuer: str
    """Exactly as the provider's tokens have it."""


class NewQuote(TypedDict):
    """Asks what a transfer of some volume would be promised. It needs no agents, and books nothing."""

    by: NotRequired[str | None]
    """With `cron`, a schedule's `by`."""
    cron: NotRequired[str | None]
    """Also prices a month of such runs, by a schedule's pattern."""
    deadline: NotRequired[str | None]
    destination: NotRequired[EndpointRef | None]
    destinations: NotRequired[list[EndpointRef]]
    """Up to 32, each of which is taken to lack all of `size_bytes`."""
    file_count: NotRequired[int | None]
    """How many files that is. Without it, one is assumed for every 16 MB."""
    max_rate_bps: NotRequired[Rate | None]
    size_bytes: int
    source: EndpointRef
    start: NotRequired[str | None]
    time_zone: NotRequired[str | None]
    """With `cron`. The default is UTC."""
    via: NotRequired[list[EndpointRef]]
    """As for a transfer."""
    within_s: NotRequired[int | None]


class NewRemoval(TypedDict):
    dry_run: NotRequired[bool]
    """Count it, and delete nothing."""
    endpoint: EndpointRef
    max_delete: NotRequired[int | None]
    """If more than this would be deleted, nothing is. The default is 1,000."""
    path: RootedPath
    """A file, a link, or a directory with all that is in it. It cannot be the root."""


class NewReservation(TypedDict):
    burst_bps: NotRequired[Rate | None]
    dry_run: NotRequired[bool]
    """Quote it, but book and store nothing."""
    dscp: NotRequired[int | None]
    """With `prefixes`, serves only packets that have this DSCP."""
    duration_s: NotRequired[int | None]
    end: NotRequired[str | None]
    """Give this or `duration_s`."""
    endpoints: list[EndpointRef]
    """2 to 16 endpoints of one tenant."""
    extend_s: NotRequired[int | None]
    """With `lease_s`: a renewal near the end moves the end later by this much, or by a part of it, if there is room."""
    labels: NotRequired[dict[str, str]]
    """Up to 16, such as `{"team": "vision"}`. Lists filter by them, and operators see them."""
    lease_s: NotRequired[int | None]
    """From 10 to 3600. It is cancelled unless it is renewed this often, so that it does not outlive whoever needs it."""
    max_rtt_us: NotRequired[int | None]
    """Uses only paths whose round trip, by the topology, is no longer."""
    pairs: NotRequired[list[list[EndpointRef]] | None]
    """Joins only these, which are named as in `endpoints`."""
    prefixes: NotRequired[dict[str, list[str]]]
    """For each endpoint, the hosts whose traffic the controllers are to serve without the agents."""
    protect: NotRequired[bool]
    """Books the full rate on two paths that share no link or risk group."""
    purpose: NotRequired[Purpose | None]
    rate_bps: Rate
    """Guaranteed each way, for each pair."""
    shape: NotRequired[Shape | None]
    start: NotRequired[str | None]
    """At most 366 days ahead. The default is as soon as the controllers can."""


class NewSchedule(TypedDict):
    by: NotRequired[str | None]
    """In place of `within_s`: each run's deadline is the next such time of day, in the schedule's zone."""
    cron: str
    """Minute, hour, day of month, month and day of week. A sixth field, first, is the second."""
    destination: NotRequired[Location | None]
    destinations: NotRequired[list[Location]]
    """As for a transfer."""
    dry_run: NotRequired[bool]
    """Check it and show it, but store nothing."""
    files: NotRequired[list[str] | None]
    """Only these paths below the source, in every run."""
    labels: NotRequired[dict[str, str]]
    """Up to 16, such as `{"team": "vision"}`. Lists filter by them, and operators see them."""
    max_rate_bps: NotRequired[Rate | None]
    options: NotRequired[CopyOptions]
    source: Location
    time_zone: str
    """An IANA time zone."""
    unchecked: NotRequired[bool]
    """Takes it although its source is not there yet, or an endpoint has never had an agent."""
    via: NotRequired[list[EndpointRef]]
    """As for a transfer."""
    within_s: NotRequired[int | None]
    """Each run's deadline, in seconds from its scheduled time."""


class NewShare(TypedDict):
    links: NotRequired[Links]
    """Links within the share are always followed. Anything but `keep` also follows those that leave it, within the root."""
    listen: Socket
    """Where the other endpoint's agent serves it, over HTTP and as an S3 bucket."""
    require_token: NotRequired[bool]
    """Has no effect, since every share needs its token."""
    source: Location
    """The directory that is read."""
    tls: NotRequired[bool]
    """Asks for TLS on loopback too. Any other address always has it."""


class NewToken(TypedDict):
    """A token never has more than the caller has."""

    expires_in_s: NotRequired[int | None]
    """At most 732 days, and 90 by default. It ends sooner if the token that makes it does."""
    name: Name
    role: NotRequired[Role | None]
    scopes: NotRequired[list[Scope] | None]
    """The default is the caller's."""


class NewTransfer(TypedDict):
    deadline: NotRequired[str | None]
    """At most 366 days ahead. Give this, `within_s` or neither."""
    destination: NotRequired[Location | None]
    destinations: NotRequired[list[Location]]
    """Up to 32 such directories, each at another endpoint. They pass the data on to each other."""
    dry_run: NotRequired[bool]
    """Scan and quote, but book nothing and write nothing."""
    file_count: NotRequired[int | None]
    """With `size_bytes`, how many files that is. Without it, one is assumed for every 16 MB."""
    files: NotRequired[list[str] | None]
    """Only these paths below the source. A directory brings all that is in it."""
    labels: NotRequired[dict[str, str]]
    """Up to 16, such as `{"team": "vision"}`. Lists filter by them, and operators see them."""
    max_rate_bps: NotRequired[Rate | None]
    options: NotRequired[CopyOptions]
    reservation_id: NotRequired[str | None]
    """Sends it within this reservation's rate, between one of its pairs, and books nothing more."""
    size_bytes: NotRequired[int | None]
    """The volume, if known. The transfer is then admitted or refused at once, before the scan."""
    source: Location
    """A directory, whose contents are copied, one file, or a range of them such as `/set/shard-{000..123}.tar`."""
    start: NotRequired[str | None]
    """Books it now, and starts it no sooner than this. It needs `size_bytes`."""
    verify: NotRequired[bool]
    """Copy nothing: read every file at both ends, and count those that differ as failed."""
    via: NotRequired[list[EndpointRef]]
    """Up to 8 more endpoints of the tenant's own, which may pass the data on. They store none of it."""
    within_s: NotRequired[int | None]
    """The deadline, in seconds from submission, or from `start` if that is given."""


class NewUser(TypedDict):
    name: str
    """Up to 254 ASCII characters without spaces; case is ignored. OIDC finds a user by this as an e-mail address."""
    password: NotRequired[Secret | None]
    role: Role
    tenant: NotRequired[Name | None]


class OidcProviderChange(TypedDict):
    """What is left out stays as it is."""

    ca_pem: NotRequired[str | None]
    """Empty for the system's authorities."""
    client_id: NotRequired[str | None]
    client_secret: NotRequired[Secret | None]
    issuer: NotRequired[str | None]
    """Another issuer needs `client_secret` too, so that the stored one never goes elsewhere."""


class Item1(TypedDict):
    attachments: list[AttachmentPoint]
    carrier: NotRequired[CarrierSettings | None]
    circuits: NotRequired[list[Circuit]]
    """A carrier has one for each of its links."""
    driver: DriverKind
    error: NotRequired[str | None]
    """Why it last failed to list its allocations, or to read or change a circuit. Null while it answers."""
    lead_time_ms: int
    min_interval_ms: int
    name: Name
    orphans_released: int
    """How many allocations it has been told to release because no task owned them."""
    secret: NotRequired[Secret | None]
    unknown_allocations: list[str]
    """Allocations that it holds and that may date from after the database's last backup. They are left alone."""
    url: str


class PageController(TypedDict):
    """One page of a list."""

    items: list[Item1]
    next_cursor: NotRequired[str | None]
    """Pass this as `cursor` for the next page. Null on the last one."""


class Item6(TypedDict):
    """A directory at one tenant's endpoint that another may copy into, as `HOST/ENDPOINT:PATH`."""

    allow: NotRequired[Permission]
    created_at: str
    endpoint: Name
    guest: Name
    host: Name
    id: str
    path: NotRequired[RootedPath | None]
    site: Name


class PageInbox(TypedDict):
    """One page of a list."""

    items: list[Item6]
    next_cursor: NotRequired[str | None]
    """Pass this as `cursor` for the next page. Null on the last one."""


class Item7(Condition, Load):
    booked_bps: Rate
    """What is guaranteed now, in the busier direction."""
    capacity_bps: Rate
    forecast_bps: NotRequired[Rate | None]
    name: Name
    peak_booked_bps: Rate
    """The most that is guaranteed at any time from now on."""


class PageLinkStatus(TypedDict):
    """One page of a list."""

    items: list[Item7]
    next_cursor: NotRequired[str | None]
    """Pass this as `cursor` for the next page. Null on the last one."""


class Item12(TypedDict):
    agents: int
    """The agents that have not stored a later key."""
    created_at: str
    current: bool
    """It signs all that is issued now."""
    dependents: NotRequired[list[KeyDependent]]
    """Whose those tokens, agents and sessions are: the first 200, the operators' first. Empty for the current key."""
    id: int
    obstacle: NotRequired[str | None]
    """Why it cannot be retired now, even by force."""
    sessions: NotRequired[int]
    """The portal's sessions and unused sign-in links that would end with it."""
    tokens: int
    """The API tokens and unused invites that would end with it."""


class PageSigningKey(TypedDict):
    """One page of a list."""

    items: list[Item12]
    next_cursor: NotRequired[str | None]
    """Pass this as `cursor` for the next page. Null on the last one."""


class Item13(Usage):
    """One task's usage within a month."""

    charges: list[Money]
    """Rounded to hundredths. Empty if the tenant had no tariff, and one for each currency otherwise."""
    endpoints: list[Name]
    kind: TaskKind
    started_at: str
    task_id: str


class PageStatementLine(TypedDict):
    """One page of a list."""

    items: list[Item13]
    next_cursor: NotRequired[str | None]
    """Pass this as `cursor` for the next page. Null on the last one."""


class Item14(TypedDict):
    name: Name
    """The tariff named `default` applies to every tenant that has no other."""
    prices: Prices


class PageTariff(TypedDict):
    """One page of a list."""

    items: list[Item14]
    next_cursor: NotRequired[str | None]
    """Pass this as `cursor` for the next page. Null on the last one."""


class Item15(TypedDict):
    created_at: str
    id: str
    name: Name
    number: int
    """Stands for the tenant in calls to controllers."""
    terms: Terms


class PageTenant(TypedDict):
    """One page of a list."""

    items: list[Item15]
    next_cursor: NotRequired[str | None]
    """Pass this as `cursor` for the next page. Null on the last one."""


class Item16(Usage):
    """One tenant's line in the statement over all tenants."""

    removed: bool
    tasks: int
    tenant: Name
    tenant_id: str
    totals: list[Money]


class PageTenantUsage(TypedDict):
    """One page of a list."""

    items: list[Item16]
    next_cursor: NotRequired[str | None]
    """Pass this as `cursor` for the next page. Null on the last one."""


class Item17(TypedDict):
    created_at: str
    current: bool
    """This request rests on it."""
    expires_at: NotRequired[str | None]
    id: str
    last_used_at: NotRequired[str | None]
    """To within a minute."""
    name: str
    role: Role
    scopes: NotRequired[list[Scope] | None]
    """Null for all."""
    tenant: NotRequired[Name | None]
    user: NotRequired[str | None]
    """Whose it is. It has no higher role than that user has now, and is revoked with the user."""


class PageToken(TypedDict):
    """One page of a list."""

    items: list[Item17]
    next_cursor: NotRequired[str | None]
    """Pass this as `cursor` for the next page. Null on the last one."""


class Item19(TypedDict):
    created_at: str
    has_password: bool
    id: str
    last_sign_in_at: NotRequired[str | None]
    name: str
    role: Role
    tenant: NotRequired[Name | None]


class PageUser(TypedDict):
    """One page of a list."""

    items: list[Item19]
    next_cursor: NotRequired[str | None]
    """Pass this as `cursor` for the next page. Null on the last one."""


class Item20(TypedDict):
    created_at: str
    events: NotRequired[list[EventKind] | None]
    failed: int
    """How many in the log have been given up."""
    id: str
    pending: int
    """How many deliveries are still being tried."""
    secret: NotRequired[Secret | None]
    url: str


class PageWebhook(TypedDict):
    """One page of a list."""

    items: list[Item20]
    next_cursor: NotRequired[str | None]
    """Pass this as `cursor` for the next page. Null on the last one."""


class PasswordChange(TypedDict):
    current_password: Secret
    password: Secret


class PathHealth(TypedDict):
    """A path as the sending agent measures it."""

    dialled: bool
    """Whether dialling out from this end has worked."""
    lanes: int
    loss: float
    """The share of recent packets that were lost, from 0 to 1."""
    lost_packets: int
    mtu_bytes: NotRequired[int | None]
    """The largest IP packet known to pass."""
    rate_bps: Rate
    """IP-level bits being acknowledged."""
    rdma: NotRequired[RdmaHealth | None]
    rtt_us: NotRequired[int | None]
    sent_packets: int
    state: PathState
    tcp_note: NotRequired[str | None]
    """Why TCP is in use, unless this end runs with `--transport tcp`."""
    transport: NotRequired[Transport]
    """What carries the path's data."""
    transport_note: NotRequired[str | None]
    """Why RDMA is not in use."""
    usable_bps: NotRequired[Rate | None]


class PathSample(TypedDict):
    allocation_id: str
    granted_bps: Rate
    links: list[Name]
    rate_bps: Rate
    state: PathState


class Place(TypedDict):
    endpoint: Name
    path: NotRequired[RootedPath | None]
    tenant: NotRequired[Name | None]


class Problem(Failure):
    """The body of every error response."""

    status: int
    title: str


class Quote(TypedDict):
    """What the planner offered a transfer at admission, or at its last change."""

    assumptions: list[str]
    """What nobody has declared or measured, and the promise takes for granted."""
    earliest_finish: NotRequired[str | None]
    """When it finishes if it gets all that is free."""
    guaranteed_finish: NotRequired[str | None]
    """When the booked bandwidth alone finishes the work."""
    limits: NotRequired[list[Constraint]]
    """What keeps an earlier finish from being promised."""
    peak_rate_bps: Rate
    """The highest booked rate."""
    price: NotRequired[Price | None]
    profile: list[RateStep]
    """The booked rates. The planner may move them later, as long as the deadline holds."""


class RdmaHost(TypedDict):
    """What a gateway has for RDMA, as of its agent's connecting."""

    lockable_bytes: NotRequired[int | None]
    """How much memory the agent may lock. Null if there is no limit."""
    ports: NotRequired[list[RdmaPort]]
    required: NotRequired[bool]
    """The agent runs with `--transport rdma`."""
    unavailable: NotRequired[str | None]
    """Why it has no ports."""


class Risk(TypedDict):
    id: str
    kind: TaskKind
    reason: str
    tenant: Name


class Run(TypedDict):
    id: str
    """The transfer's id."""
    late: bool
    scheduled_at: str
    state: State


class RunResult(TypedDict):
    cause: NotRequired[str | None]
    """Why it did not succeed, or what is doubtful about its success. It names no file."""
    late: bool
    scheduled_at: str
    state: State
    transfer_id: NotRequired[str | None]
    """Null for a run that was skipped, or for which no transfer could be made. Its state is then `refused`."""


class Sample(TypedDict):
    """A task at one moment. Its values hold until the next sample."""

    at: str
    delivered_bytes: int
    paths: list[PathSample]


class Schedule(TypedDict):
    by: NotRequired[str | None]
    created_at: str
    cron: str
    destination: Place
    """The first, if there are several."""
    destinations: NotRequired[list[Place]]
    """All of them."""
    expected: NotRequired[ExpectedRun | None]
    has_file_list: NotRequired[bool]
    """It was made with `files`."""
    id: str
    labels: NotRequired[dict[str, str]]
    last_result: NotRequired[RunResult | None]
    last_run: NotRequired[Run | None]
    max_rate_bps: NotRequired[Rate | None]
    next_run_at: NotRequired[str | None]
    options: NotRequired[CopyOptions | None]
    source: Place
    state: State
    """`scheduled`, `running` while a run is under way, `paused` or `cancelled`."""
    tenant: Name
    time_zone: str
    via: NotRequired[list[Name]]
    warnings: NotRequired[list[str]]
    """What could not be checked. Only the answer that makes or changes it has any."""
    within_s: NotRequired[int | None]


class ScheduleChange(TypedDict):
    """What is left out stays as it is. A run that is under way keeps the terms that it began with."""

    by: NotRequired[str | None]
    """Takes the place of `within_s` too."""
    cron: NotRequired[str | None]
    destination: NotRequired[Location | None]
    destinations: NotRequired[list[Location]]
    """In place of `destination`: a path at each of its destinations, in their order."""
    labels: NotRequired[dict[str, str]]
    """Replaces them all."""
    max_rate_bps: NotRequired[Rate | None]
    options: NotRequired[CopyOptions | None]
    source: NotRequired[Location | None]
    time_zone: NotRequired[str | None]
    unchecked: NotRequired[bool]
    """Takes a source that is not there yet."""
    within_s: NotRequired[int | None]
    """Takes the place of `by` too. 0 leaves the runs without a deadline."""


class ScheduleTask(Schedule):
    kind: Literal["schedule"]


class Service(TypedDict):
    allow_from: NotRequired[list[str]]
    """Of a forward: who may connect. With none, those within the listening agent's `--allow-net`."""
    certificate: NotRequired[str | None]
    """Of a share with TLS, once its agent has started it: the authority that its clients are to trust, in PEM."""
    connections: int
    """The connections that its listeners have now."""
    created_at: str
    error: NotRequired[Failure | None]
    id: str
    kind: ServiceKind
    listen: NotRequired[Socket | None]
    nets: dict[str, list[str]]
    """Of a route."""
    notice: NotRequired[str | None]
    """Why it is pending, what it cannot carry, or why its latest connection or packet failed."""
    requires_token: bool
    reservation_id: str
    s3: NotRequired[S3Access | None]
    source: NotRequired[Place | None]
    state: ServiceState
    to: NotRequired[Socket | None]
    token: NotRequired[Secret | None]
    url: NotRequired[str | None]
    """Of a share."""


class SigningKey(TypedDict):
    agents: int
    """The agents that have not stored a later key."""
    created_at: str
    current: bool
    """It signs all that is issued now."""
    dependents: NotRequired[list[KeyDependent]]
    """Whose those tokens, agents and sessions are: the first 200, the operators' first. Empty for the current key."""
    id: int
    obstacle: NotRequired[str | None]
    """Why it cannot be retired now, even by force."""
    sessions: NotRequired[int]
    """The portal's sessions and unused sign-in links that would end with it."""
    tokens: int
    """The API tokens and unused invites that would end with it."""


class Statement(Usage):
    closed: bool
    """The month is over, and its usage and totals will not change."""
    days: list[DayUsage]
    end: str
    """The month's end, or now if that is sooner."""
    fixed_line_price: NotRequired[Price | None]
    fixed_lines: list[FixedLine]
    """
    For each pair of sites, the line that would have had room for all that was guaranteed at once, and for the
    busiest day.
    """
    month: Month
    start: str
    tasks: int
    """How many lines it has."""
    tenant: Name
    totals: list[Money]
    """The sum of the lines' charges, in each currency."""


class StatementLine(Usage):
    """One task's usage within a month."""

    charges: list[Money]
    """Rounded to hundredths. Empty if the tenant had no tariff, and one for each currency otherwise."""
    endpoints: list[Name]
    kind: TaskKind
    started_at: str
    task_id: str


class TaskEvent(TypedDict):
    cause: NotRequired[str | None]
    """With `needs_attention`, what has gone wrong."""
    endpoints: NotRequired[list[Name]]
    """A transfer's or schedule's source and then its destinations, or all of a reservation's."""
    event: Event
    kind: TaskKind
    labels: NotRequired[dict[str, str]]
    needs_attention: NotRequired[bool]
    """Somebody should look at it."""
    schedule_id: NotRequired[str | None]
    """The schedule, or the one of which the transfer is a run."""
    task_id: str
    tenant: Name


class TaskUsage(Usage):
    """What a task has had so far, as its statements have it."""

    charges: list[Money]
    """Empty if the tenant had no tariff, and one for each currency otherwise."""
    held: list[RateStep]
    """The first 100 guaranteed rates that were metered, over all its pairs and paths. Oldest first."""


class Tenant(TypedDict):
    created_at: str
    id: str
    name: Name
    number: int
    """Stands for the tenant in calls to controllers."""
    terms: Terms


class TenantCredential(Tenant):
    """A tenant, with a new bearer token that acts for it."""

    token: Secret


class TenantUsage(Usage):
    """One tenant's line in the statement over all tenants."""

    removed: bool
    tasks: int
    tenant: Name
    tenant_id: str
    totals: list[Money]


class Topology(TypedDict):
    links: list[Link]
    sites: list[Site]


TransferPath = TypedDict(
    "TransferPath",
    {
        "dialled": bool,
        "lanes": int,
        "loss": float,
        "lost_packets": int,
        "mtu_bytes": NotRequired[int | None],
        "rate_bps": Rate,
        "rdma": NotRequired[RdmaHealth | None],
        "rtt_us": NotRequired[int | None],
        "sent_packets": int,
        "state": PathState,
        "tcp_note": NotRequired[str | None],
        "transport": NotRequired[Transport],
        "transport_note": NotRequired[str | None],
        "usable_bps": NotRequired[Rate | None],
        "allocation_id": str,
        "controller_error": NotRequired[str | None],
        "controllers": list[Name],
        "delivered_bytes": int,
        "enforced_by": Enforcer,
        "from": NotRequired[EndpointRef | None],
        "granted_bps": Rate,
        "held_bps": Rate,
        "links": list[Name],
        "pair": NotRequired[int],
        "steering": NotRequired[Steering | None],
        "to": NotRequired[EndpointRef | None],
    },
)


class Tree(TypedDict):
    express: bool
    """It leaves out the destinations on slow links, and has only spare capacity."""
    hops: list[TreeHop]
    """Each comes after the one that feeds it."""
    rate_bps: Rate
    """What it has been given on each of its hops."""


class WebhookCall(TypedDict):
    """The body of a call."""

    data: NotRequired[TaskEvent | None]
    timestamp: str
    type: str
    """The task's kind and the event's, as in `transfer.state_changed`, or `webhook.test`."""


class Allocation(Version):
    """The whole wanted state of one allocation. Rates of zero release it."""

    forward_bps: Rate
    hops: list[Hop]
    """The whole path from source to destination, other controllers' links included."""
    id: str
    prefixes: NotRequired[Prefixes | None]
    reverse_bps: Rate
    steering: NotRequired[Steering | None]
    tenant_number: int
    until: str
    """The controller releases the allocation by itself at this time."""


class AllocationDecidedControllerCallback(Version):
    allocation_id: str
    decision: Decision
    type: Literal["allocation.decided"]


class Branch(Place):
    """One destination's part of a transfer."""

    files: FileCounts
    finished_at: NotRequired[str | None]
    id: str
    """Under this id it is a transfer of its own, with its events and its report, and can be paused or cancelled."""
    notice: NotRequired[str | None]
    """What is holding it up, or why it has failed."""
    rate_bps: Rate
    size_bytes: NotRequired[int | None]
    """What it lacks. Null until that is known."""
    state: State
    transferred_bytes: int
    wan_bytes: int


class Checkup(TypedDict):
    done: bool
    """False while the agents are still probing, which takes a few seconds."""
    findings: list[Finding]
    id: str
    paths: list[TransferPath]


class ControllerCall1(TypedDict):
    """Answered by 200 with a `Decision`, or by 202 and a callback later."""

    allocation: Allocation
    callback_url: str
    type: Literal["allocation.set"]


ControllerCall: TypeAlias = ControllerCall1 | ControllerCall2
"""What the broker posts to a controller."""


ControllerCallback: TypeAlias = AllocationDecidedControllerCallback | ControllerCallback1 | ControllerCallback2
"""What a controller posts to the broker."""


class Hello(TypedDict):
    """An agent's description of itself."""

    addresses: list[str]
    """Where peers may reach it, the likeliest first."""
    allowed_nets: NotRequired[list[str]]
    """Where it may listen and connect for forwards, shares and routes."""
    boot_id: str
    """New at each start of the process."""
    cannot_route: NotRequired[str | None]
    """What it lacks for a route, if it has such prefixes."""
    cannot_route_packets: NotRequired[str | None]
    """The same for a route's UDP and ICMP."""
    first_port: int
    """The UDP and TCP ports on which it may listen."""
    has_root: bool
    last_port: int
    protocol: int
    rdma: NotRequired[RdmaHost]
    read_only: bool
    receive_buffer_bytes: int
    """The UDP socket buffers that the kernel gives it."""
    release: str
    send_buffer_bytes: int


class Holdings(TypedDict):
    allocations: list[Allocation]


class Impact(TypedDict):
    """What a change did, or would do, to the tasks that were admitted before it."""

    at_risk: int
    """Tasks whose promise no longer holds, or that were at risk and have lost more."""
    dry_run: bool
    """Nothing was changed."""
    effects: NotRequired[list[str]]
    """What else follows from it, in words."""
    moved: int
    """Tasks whose promise holds, on other paths or at other times."""
    recovered: int
    """Tasks that were at risk, and no longer are."""
    risks: list[Risk]
    """The first 100 that are put at risk."""
    still_at_risk: NotRequired[int]
    """Tasks that were at risk before, and still are."""


class LinkStatus(Condition, Load):
    booked_bps: Rate
    """What is guaranteed now, in the busier direction."""
    capacity_bps: Rate
    forecast_bps: NotRequired[Rate | None]
    name: Name
    peak_booked_bps: Rate
    """The most that is guaranteed at any time from now on."""


class Offer(TypedDict):
    """It has a quote or a refusal."""

    monthly: NotRequired[Monthly | None]
    quote: NotRequired[Quote | None]
    refusal: NotRequired[Refusal | None]


class Item10(TypedDict):
    """A task at one moment. Its values hold until the next sample."""

    at: str
    delivered_bytes: int
    paths: list[PathSample]


class PageSample(TypedDict):
    """One page of a list."""

    items: list[Item10]
    next_cursor: NotRequired[str | None]
    """Pass this as `cursor` for the next page. Null on the last one."""


class Item11(TypedDict):
    by: NotRequired[str | None]
    created_at: str
    cron: str
    destination: Place
    """The first, if there are several."""
    destinations: NotRequired[list[Place]]
    """All of them."""
    expected: NotRequired[ExpectedRun | None]
    has_file_list: NotRequired[bool]
    """It was made with `files`."""
    id: str
    labels: NotRequired[dict[str, str]]
    last_result: NotRequired[RunResult | None]
    last_run: NotRequired[Run | None]
    max_rate_bps: NotRequired[Rate | None]
    next_run_at: NotRequired[str | None]
    options: NotRequired[CopyOptions | None]
    source: Place
    state: State
    """`scheduled`, `running` while a run is under way, `paused` or `cancelled`."""
    tenant: Name
    time_zone: str
    via: NotRequired[list[Name]]
    warnings: NotRequired[list[str]]
    """What could not be checked. Only the answer that makes or changes it has any."""
    within_s: NotRequired[int | None]


class PageSchedule(TypedDict):
    """One page of a list."""

    items: list[Item11]
    next_cursor: NotRequired[str | None]
    """Pass this as `cursor` for the next page. Null on the last one."""


class Item18(TypedDict):
    at_risk: bool
    """The deadline can no longer be guaranteed. `notice` says why."""
    created_at: str
    deadline: NotRequired[str | None]
    destination: Place
    """The first, if there are several."""
    destinations: NotRequired[list[Branch]]
    """Each destination of a transfer that goes along trees. Its own sizes, files and rate are then their sums."""
    dry_run: bool
    error: NotRequired[Failure | None]
    estimated_finish: NotRequired[str | None]
    files: FileCounts
    files_deleted: NotRequired[int]
    files_to_copy: NotRequired[int]
    """How many files the scan found missing or different."""
    files_to_delete: NotRequired[int]
    """How many files and directories it found to delete."""
    finished_at: NotRequired[str | None]
    has_file_list: NotRequired[bool]
    """It was submitted with `files`."""
    id: str
    labels: NotRequired[dict[str, str]]
    late: bool
    """The deadline passed before the transfer ended."""
    limited_by: NotRequired[Limit | None]
    longest_stall_us: int
    """The longest that in-order delivery has waited while later data had arrived."""
    max_rate_bps: NotRequired[Rate | None]
    notice: NotRequired[str | None]
    """What is holding the transfer up, if anything."""
    options: NotRequired[CopyOptions | None]
    pair_count: NotRequired[int]
    """How many pairs of agents share the work."""
    part_of: NotRequired[str | None]
    """It is one destination's part of this transfer, and has no paths of its own."""
    paths: list[TransferPath]
    paused_on_request: NotRequired[bool]
    """It is paused on request, and so can be resumed."""
    problems: list[FileProblem]
    """The first 100 files that failed or were skipped."""
    quote: NotRequired[Quote | None]
    rate_bps: Rate
    """File bytes arriving now."""
    rate_limit: NotRequired[Constraint | None]
    refusal: NotRequired[Refusal | None]
    resent_bytes: NotRequired[int]
    """What had arrived and was sent again, after a crash or because its file changed."""
    reservation_id: NotRequired[str | None]
    """The reservation that carries it. It then has no paths of its own."""
    savings: NotRequired[Savings]
    """The rest of it."""
    schedule_id: NotRequired[str | None]
    """The schedule of which it is a run."""
    size_bytes: NotRequired[int | None]
    """What has to be copied. Null until it is known."""
    source: Place
    start: NotRequired[str | None]
    state: State
    tenant: Name
    transferred_bytes: int
    trees: NotRequired[list[Tree]]
    """Each carries a part of the data to all destinations that have not ended. `paths` keeps what each hop has carried."""
    verify: NotRequired[bool]
    """It only compares checksums."""
    via: NotRequired[list[Name]]
    """The relays that were named."""
    wan_bytes: NotRequired[int]
    """The part of `transferred_bytes` that has crossed the WAN, which is what usage counts."""
    warnings: NotRequired[list[str]]
    """What may not be as it was meant, such as a filter that selects nothing."""


class PageTransfer(TypedDict):
    """One page of a list."""

    items: list[Item18]
    next_cursor: NotRequired[str | None]
    """Pass this as `cursor` for the next page. Null on the last one."""


class Pair(TypedDict):
    between: list[Name]
    booked_bps: Rate
    """The least that is booked at any time in the rest of the window."""
    in_force_bps: Rate
    """What the pair may carry now, each way."""
    paths: list[TransferPath]


class Reservation(TypedDict):
    at_risk: bool
    """Some of the guarantee cannot be kept. `notice` says why, and what is left."""
    burst_bps: NotRequired[Rate | None]
    created_at: str
    dry_run: bool
    dscp: NotRequired[int | None]
    end: str
    endpoints: list[Name]
    extend_s: NotRequired[int | None]
    finished_at: NotRequired[str | None]
    id: str
    labels: NotRequired[dict[str, str]]
    lapses_at: NotRequired[str | None]
    """When it is cancelled, unless it is renewed first."""
    lease_s: NotRequired[int | None]
    max_rtt_us: NotRequired[int | None]
    notice: NotRequired[str | None]
    pairs: list[Pair]
    prefixes: dict[str, list[str]]
    price: NotRequired[Price | None]
    protect: bool
    purpose: NotRequired[Purpose | None]
    rate_bps: Rate
    refusal: NotRequired[Refusal | None]
    releasing: NotRequired[bool]
    """It has been asked to release, and ends as soon as the copies that it carries have."""
    services: list[Service]
    """Its forwards, shares and routes, oldest first."""
    start: str
    state: State
    """`scheduled` until every pair is in force, then `running`, and `succeeded` after its window or its release."""
    tenant: Name


class ReservationTask(Reservation):
    kind: Literal["reservation"]


class TrafficHistory(TypedDict):
    impact: Impact
    links: list[LinkHistory]
    """Those that the readings were for."""


class Transfer(TypedDict):
    at_risk: bool
    """The deadline can no longer be guaranteed. `notice` says why."""
    created_at: str
    deadline: NotRequired[str | None]
    destination: Place
    """The first, if there are several."""
    destinations: NotRequired[list[Branch]]
    """Each destination of a transfer that goes along trees. Its own sizes, files and rate are then their sums."""
    dry_run: bool
    error: NotRequired[Failure | None]
    estimated_finish: NotRequired[str | None]
    files: FileCounts
    files_deleted: NotRequired[int]
    files_to_copy: NotRequired[int]
    """How many files the scan found missing or different."""
    files_to_delete: NotRequired[int]
    """How many files and directories it found to delete."""
    finished_at: NotRequired[str | None]
    has_file_list: NotRequired[bool]
    """It was submitted with `files`."""
    id: str
    labels: NotRequired[dict[str, str]]
    late: bool
    """The deadline passed before the transfer ended."""
    limited_by: NotRequired[Limit | None]
    longest_stall_us: int
    """The longest that in-order delivery has waited while later data had arrived."""
    max_rate_bps: NotRequired[Rate | None]
    notice: NotRequired[str | None]
    """What is holding the transfer up, if anything."""
    options: NotRequired[CopyOptions | None]
    pair_count: NotRequired[int]
    """How many pairs of agents share the work."""
    part_of: NotRequired[str | None]
    """It is one destination's part of this transfer, and has no paths of its own."""
    paths: list[TransferPath]
    paused_on_request: NotRequired[bool]
    """It is paused on request, and so can be resumed."""
    problems: list[FileProblem]
    """The first 100 files that failed or were skipped."""
    quote: NotRequired[Quote | None]
    rate_bps: Rate
    """File bytes arriving now."""
    rate_limit: NotRequired[Constraint | None]
    refusal: NotRequired[Refusal | None]
    resent_bytes: NotRequired[int]
    """What had arrived and was sent again, after a crash or because its file changed."""
    reservation_id: NotRequired[str | None]
    """The reservation that carries it. It then has no paths of its own."""
    savings: NotRequired[Savings]
    """The rest of it."""
    schedule_id: NotRequired[str | None]
    """The schedule of which it is a run."""
    size_bytes: NotRequired[int | None]
    """What has to be copied. Null until it is known."""
    source: Place
    start: NotRequired[str | None]
    state: State
    tenant: Name
    transferred_bytes: int
    trees: NotRequired[list[Tree]]
    """Each carries a part of the data to all destinations that have not ended. `paths` keeps what each hop has carried."""
    verify: NotRequired[bool]
    """It only compares checksums."""
    via: NotRequired[list[Name]]
    """The relays that were named."""
    wan_bytes: NotRequired[int]
    """The part of `transferred_bytes` that has crossed the WAN, which is what usage counts."""
    warnings: NotRequired[list[str]]
    """What may not be as it was meant, such as a filter that selects nothing."""


class TransferTask(Transfer):
    kind: Literal["transfer"]


class Agent(TypedDict):
    host: NotRequired[Hello | None]
    id: str
    key: Pin
    last_seen_at: NotRequired[str | None]
    online: bool
    problem: NotRequired[str | None]
    """Why it gets no transfers while the others are connected."""


class AppliedTopology(TypedDict):
    changes: list[Difference]
    impact: Impact
    links: list[Link]
    sites: list[Site]


class Endpoint(TypedDict):
    agents: list[Agent]
    capacity: NotRequired[list[Capacity]]
    """What promises count on."""
    deadlines: NotRequired[Deadlines]
    id: str
    max_files_per_s: NotRequired[int | None]
    max_rate_bps: NotRequired[Rate | None]
    max_tasks: NotRequired[int | None]
    """How many tasks its agents take at once. Null until one has connected."""
    name: Name
    online: bool
    """At least one of its agents is connected."""
    site: Name
    tenant: Name


class Item3(TypedDict):
    agents: list[Agent]
    capacity: NotRequired[list[Capacity]]
    """What promises count on."""
    deadlines: NotRequired[Deadlines]
    id: str
    max_files_per_s: NotRequired[int | None]
    max_rate_bps: NotRequired[Rate | None]
    max_tasks: NotRequired[int | None]
    """How many tasks its agents take at once. Null until one has connected."""
    name: Name
    online: bool
    """At least one of its agents is connected."""
    site: Name
    tenant: Name


class PageEndpoint(TypedDict):
    """One page of a list."""

    items: list[Item3]
    next_cursor: NotRequired[str | None]
    """Pass this as `cursor` for the next page. Null on the last one."""


class Item9(TypedDict):
    at_risk: bool
    """Some of the guarantee cannot be kept. `notice` says why, and what is left."""
    burst_bps: NotRequired[Rate | None]
    created_at: str
    dry_run: bool
    dscp: NotRequired[int | None]
    end: str
    endpoints: list[Name]
    extend_s: NotRequired[int | None]
    finished_at: NotRequired[str | None]
    id: str
    labels: NotRequired[dict[str, str]]
    lapses_at: NotRequired[str | None]
    """When it is cancelled, unless it is renewed first."""
    lease_s: NotRequired[int | None]
    max_rtt_us: NotRequired[int | None]
    notice: NotRequired[str | None]
    pairs: list[Pair]
    prefixes: dict[str, list[str]]
    price: NotRequired[Price | None]
    protect: bool
    purpose: NotRequired[Purpose | None]
    rate_bps: Rate
    refusal: NotRequired[Refusal | None]
    releasing: NotRequired[bool]
    """It has been asked to release, and ends as soon as the copies that it carries have."""
    services: list[Service]
    """Its forwards, shares and routes, oldest first."""
    start: str
    state: State
    """`scheduled` until every pair is in force, then `running`, and `succeeded` after its window or its release."""
    tenant: Name


class PageReservation(TypedDict):
    """One page of a list."""

    items: list[Item9]
    next_cursor: NotRequired[str | None]
    """Pass this as `cursor` for the next page. Null on the last one."""


Task: TypeAlias = TransferTask | ReservationTask | ScheduleTask
