//! The stored forms of the API's, the protocol's and the planner's types.

use spanlease_api_types::{
    checkup::{Check, Finding, Verdict},
    quote::Quote,
    reservation::Purpose,
    schedule::{Run, RunResult},
    service::{NewForward, NewRoute, NewShare, ServiceState, Socket},
    sharing::Permission,
    state::State,
    tariff::{Money, Price},
    transfer::Location,
};
use spanlease_model::{
    Name,
    capacity::{Figure, Resources},
    controller::{Enforcer, Steering, Version},
    filter::Filter,
    gateway::{Hello, RdmaHost, RdmaPort},
    options::{AutoOrOff, Compare, CopyOptions, Links, Overwrite},
    path_health::{PathHealth, PathState, RdmaHealth, Transport},
    problem::{Code, Failure},
    progress::{FileCounts, FileProblem, Limit, Savings},
    rates::RateStep,
    refusal::{Alternative, Constraint, Refusal},
    topology::Hop,
};
use spanlease_planner::{Booking, Profile, Route, Segment};
use spanlease_protocol::{
    grant::{CopyTerms, Grant, HopTerms, Party, PathGrant, ServiceGrant, ServiceSpec, Side, Work},
    message::{CopyStats, Needs, ServiceReport},
};

use super::{Stored, format, stored_enum, stored_struct};

stored_enum!(State as State { Scanning, Scheduled, Running, Paused, Succeeded, Partial, Failed, Refused, Cancelled });
stored_enum!(Permission as Permission { Add, Replace, Delete });
stored_enum! { Code as Code {
    InvalidRequest, Unauthenticated, Forbidden, NotFound, MethodNotAllowed, AlreadyExists, InUse, IdempotencyMismatch,
    PreconditionFailed, TooLarge, LimitReached, EndpointOffline, NoCapacity, WrongState, Unreachable, NoSpace,
    StorageError, Unavailable, Internal,
}}
stored_struct!(Failure as Failure { code, detail, field, refusal });
stored_struct!(Refusal as Refusal { detail, bottlenecks, earliest_deadline, earliest_within_s, alternatives, limits });
stored_struct!(Constraint as Constraint { what, source, remedy });
stored_struct!(Resources as Resources { host, volume, memory_bytes, max_tasks });
stored_enum!(Figure as Figure { Packets, Hashing, Reading, Writing, ReadingFiles, WritingFiles, Listing });
stored_struct!(Alternative as Alternative { description, change });
stored_struct!(Quote as Quote { guaranteed_finish, earliest_finish, peak_rate_bps, profile, price, assumptions, limits });
stored_struct!(RateStep as RateStep { start, end, rate_bps });
stored_struct!(Price as Price { amount, currency, tariff });
stored_struct!(Money as Money { amount, currency });
stored_struct!(Run as Run { id, scheduled_at, state, late });

stored_struct!(RunResult as RunResult { transfer_id, scheduled_at, state, late, cause });

stored_enum!(AutoOrOff as AutoOrOff { Auto, Off });
stored_enum!(Links as Links { Keep, Outside, Follow });
stored_enum!(Compare as Compare { Existence, Size, SizeAndTime, Checksum });
stored_enum!(Overwrite as Overwrite { Always, UnlessNewer, Never });
stored_enum!(Filter as Filter { Include(glob), Exclude(glob) });
stored_struct! { CopyOptions as CopyOptions {
    compare, overwrite, filters, files_from, min_age_s, delete, max_delete, allow_empty_source, atomic, owner, acls,
    xattrs, max_pairs, replace, keep, latest, markers, links, chmod, chown, compress, delta, base, source_base
}}

stored_enum!(Check as Check { Reachability, Delay, Mtu, Buffers, Clock, Rdma, LockedMemory, Routing });
stored_enum!(Verdict as Verdict { Ok, Warning, Failed });
stored_struct!(Finding as Finding { check, verdict, subject, detail, fix });

stored_enum!(Purpose as Purpose { Training, Inference, Access });
stored_enum!(ServiceState as ServiceState { Pending, Active, Failed, Closed });
stored_struct!(NewForward as Forward { listen, to, allow_from });
stored_struct!(NewShare as Share { source, listen, tls, links, require_token });
stored_struct!(NewRoute as RoutedNets { nets });
stored_struct!(Socket as Socket { endpoint, address });
stored_struct!(Location as Location { endpoint, path });

stored_struct! { Hello as Hello {
    protocol, release, boot_id, addresses, first_port, last_port, has_root, read_only, receive_buffer_bytes,
    send_buffer_bytes, rdma, allowed_nets, cannot_route, cannot_route_packets
}}
stored_struct!(RdmaHost as RdmaHost { unavailable, ports, lockable_bytes, required });
stored_struct!(RdmaPort as RdmaPort { device, port, gid_index, gid, mtu_bytes });

stored_enum!(Limit as Limit { Grant, Path, SourceDisk, DestinationDisk, Cpu });
stored_enum!(PathState as PathState { Connecting, Up, Degraded, Recovering, Down, Unused, Unknown });
stored_enum!(Transport as Transport { Quic, Tcp, Rdma });
stored_struct! { PathHealth as PathHealth {
    state, rate_bps, usable_bps, rtt_us, loss, mtu_bytes, lanes, dialled, sent_packets, lost_packets, transport,
    transport_note, tcp_note, rdma
}}
stored_struct!(RdmaHealth as RdmaHealth { queue_pairs, encrypted });
stored_struct! { CopyStats as CopyStats {
    files, listed, needed_files, needed_bytes, received_bytes, discarded_bytes, space_bytes, to_delete, deleted,
    problems, listing_digest, blocked, not_kept, warnings, needed_hole_bytes, received_hole_bytes, savings, needs
}}
stored_struct!(Savings as Savings { compression_bytes, delta_bytes });
stored_struct!(FileCounts as FileCounts { found, copied, unchanged, skipped, failed });
stored_struct!(FileProblem as FileProblem { path, skipped, reason });
stored_struct!(ServiceReport as ServiceReport { service, error, connections, trouble, certificate });

stored_struct! { Grant as Grant {
    aud, exp, id, task, attempt, version, source, destination, work, max_rate_bps, spare_until, paths, carrier, paused
}}
stored_struct!(Version as Version { epoch, sequence });
stored_struct!(Party as Party { agent, key });
stored_enum!(Work as Work { Copy { from, to, admitted, terms }, Probe, Relay { terms }, Live { services } });
stored_struct! { HopTerms as HopTerms {
    transfer, branches, colours, late_colours, late_percent, rate_bps, window_bytes, cache_bytes
}}
stored_struct!(Needs as Needs { digest, listed_items, listed_bytes, listed_bytes_left });
stored_struct! { CopyTerms as CopyTerms {
    options, dry_run, verify, file_list, began_at, pair, other_pairs, found_before, all_stored, guest, add_only,
    is_branch
}}
stored_struct!(ServiceGrant as ServiceGrant { service, terms });
stored_enum! { ServiceSpec as ServiceSpec {
    Forward { listener, listen, to, allow_from }, Share { listener, listen, path, token_digest, masked_token, tls, links },
    Route { nets }, Unknown,
}}
stored_enum!(Side as Side { Source, Destination });
stored_struct! { PathGrant as PathGrant {
    allocation, links, steering, rtt_us, shared, allocated, forward_bps, reverse_bps, guaranteed_bps, guaranteed_until,
    symmetric, controlled, tcp, backup
}}
stored_struct!(Steering as Steering { source_address, source_port, destination_address, destination_port, dscp, roce });

stored_enum!(Enforcer as Enforcer { Controller, Agents, None });
stored_struct!(Segment as Segment { start, end, rates });

impl Stored for Profile {
    type Form = Vec<format::RateStep>;

    fn store(&self) -> Self::Form {
        self.iter().map(Stored::store).collect()
    }

    fn restore(form: Self::Form) -> Self {
        form.into_iter().map(RateStep::restore).collect()
    }
}

impl Stored for Booking {
    type Form = Vec<format::Segment>;

    fn store(&self) -> Self::Form {
        self.segments().iter().map(Segment::store).collect()
    }

    fn restore(form: Self::Form) -> Self {
        form.into_iter().map(Segment::restore).collect()
    }
}

impl Stored for Route {
    type Form = format::Route;

    fn store(&self) -> Self::Form {
        let Self { ref hops, rtt_us, ref controllers, enforced_by, addresses, control_rate } = *self;
        let names =
            hops.first().map(|hop| &hop.from).into_iter().chain(hops.iter().flat_map(|hop| [&hop.link, &hop.to]));
        let (hops, controllers, enforced_by) = (names.cloned().collect(), controllers.clone(), enforced_by.store());
        Self::Form { hops, rtt_us, controllers, enforced_by, addresses, control_rate }
    }

    fn restore(form: Self::Form) -> Self {
        let Self::Form { hops, rtt_us, controllers, enforced_by, addresses, control_rate } = form;
        let hop = |names: &[Name]| Hop { from: names[0].clone(), link: names[1].clone(), to: names[2].clone() };
        let (hops, enforced_by) = (hops.windows(3).step_by(2).map(hop).collect(), Stored::restore(enforced_by));
        Self { hops, rtt_us, controllers, enforced_by, addresses, control_rate }
    }
}
