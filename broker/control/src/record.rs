//! What is stored under one id: a transfer, a checkup, a reservation with its legs, or a schedule.

use spanlease_api_types::{
    event::{Event, EventKind},
    state::State,
    task::Task as View,
    timeline::{PathSample, Sample},
};
use spanlease_model::{RootedPath, Time, labels::Labels, options::CopyOptions};
use uuid::Uuid;

use crate::{
    checkup::Checkup,
    context::PlanContext,
    header::{End, Header, Renaming, TenantRef},
    lifecycle::{Action, Lifecycle},
    reservation::{Leg, Reservation},
    schedule::Schedule,
    settings::Settings,
    stored::format,
    task::{Booked, Reconcile, Task},
    transfer::Transfer,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Transfer(Box<Transfer>),
    Checkup(Box<Checkup>),
    Reservation(Box<Reservation>),
    Schedule(Box<Schedule>),
}

impl Record {
    /// In the stored format [`crate::FORMAT`]. Its events are not part of it.
    pub fn to_json(&self) -> serde_json::Result<String> {
        serde_json::to_string(&match self {
            Self::Transfer(it) => it.store(),
            Self::Checkup(it) => format::Record::Task(it.store().into()),
            Self::Reservation(it) => format::Record::Reservation(it.store().into()),
            Self::Schedule(it) => format::Record::Schedule(it.store().into()),
        })
    }

    pub fn from_json(json: &str) -> std::io::Result<Self> {
        let of_task = |task, fanout| match Task::restore(task) {
            (task, format::Kind::Transfer(spec), status) => {
                Some(Self::Transfer(Transfer::restore(task, *spec, (status, fanout)).into()))
            }
            (task, format::Kind::Checkup { findings }, status) => {
                Some(Self::Checkup(Checkup::restore(task, findings, status).into()))
            }
            (_, format::Kind::Leg(_) | format::Kind::Hop, _) => None,
        };
        let record = match serde_json::from_str(json)? {
            format::Record::Task(task) => of_task(*task, None),
            format::Record::AlongTrees { task, fanout } => of_task(*task, Some(fanout)),
            format::Record::Reservation(it) => Reservation::restore(*it).map(|it| Self::Reservation(it.into())),
            format::Record::Schedule(it) => Some(Self::Schedule(Schedule::restore(*it).into())),
        };
        record.ok_or_else(|| {
            std::io::Error::other("legs belong to a reservation and hops to a transfer, and nothing else does")
        })
    }

    pub fn id(&self) -> Uuid {
        self.identity().0
    }

    pub fn tenant(&self) -> &TenantRef {
        self.identity().1
    }

    fn identity(&self) -> (Uuid, &TenantRef) {
        let header = match self {
            Self::Transfer(it) => it.header(),
            Self::Checkup(it) => it.task().header(),
            Self::Schedule(it) => it.header(),
            Self::Reservation(it) => return (it.id(), it.tenant()),
        };
        (header.id, &header.tenant)
    }

    /// One for each of its tasks.
    pub fn headers(&self) -> impl Iterator<Item = &Header> {
        self.tasks().map(Task::header).chain(self.as_schedule().map(Schedule::header))
    }

    pub fn labels(&self) -> &Labels {
        match self {
            Self::Transfer(it) => &it.header().labels,
            Self::Checkup(it) => &it.task().header().labels,
            Self::Reservation(it) => it.labels(),
            Self::Schedule(it) => &it.header().labels,
        }
    }

    fn lifecycle(&self) -> &Lifecycle {
        match self {
            Self::Transfer(it) => &it.task().lifecycle,
            Self::Checkup(it) => &it.task().lifecycle,
            Self::Reservation(it) => it.lifecycle(),
            Self::Schedule(it) => it.lifecycle(),
        }
    }

    pub fn state(&self) -> State {
        self.lifecycle().state()
    }

    /// Those that are yet to be stored with it.
    pub fn events(&self) -> &[Event] {
        self.lifecycle().events()
    }

    pub fn kind_name(&self) -> &'static str {
        match self {
            Self::Transfer(_) if self.is_branch() => "branch",
            Self::Transfer(_) => "transfer",
            Self::Checkup(_) => "checkup",
            Self::Reservation(_) => "reservation",
            Self::Schedule(_) => "schedule",
        }
    }

    /// It is one destination's part of another transfer.
    pub fn is_branch(&self) -> bool {
        self.as_transfer().is_some_and(|it| it.spec().part_of.is_some())
    }

    pub fn as_transfer(&self) -> Option<&Transfer> {
        if let Self::Transfer(transfer) = self { Some(transfer) } else { None }
    }

    pub fn as_checkup(&self) -> Option<&Checkup> {
        if let Self::Checkup(checkup) = self { Some(checkup) } else { None }
    }

    pub fn as_schedule(&self) -> Option<&Schedule> {
        if let Self::Schedule(schedule) = self { Some(schedule) } else { None }
    }

    pub fn as_reservation(&self) -> Option<&Reservation> {
        if let Self::Reservation(reservation) = self { Some(reservation) } else { None }
    }

    /// One for a transfer or a checkup, one for each hop or leg, and none for a schedule.
    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.kinds().map(Reconcile::task)
    }

    pub fn task(&self, id: Uuid) -> Option<&Task> {
        self.tasks().find(|task| task.header().id == id)
    }

    /// All its tasks, each with the rules of its kind.
    pub(crate) fn kinds(&self) -> impl Iterator<Item = &dyn Reconcile> {
        let (own, legs): (Option<&dyn Reconcile>, &[Leg]) = match self {
            Self::Transfer(it) => (Some(&**it), &[]),
            Self::Checkup(it) => (Some(&**it), &[]),
            Self::Reservation(it) => (None, it.legs()),
            Self::Schedule(_) => (None, &[]),
        };
        let hops = self.as_transfer().into_iter().flat_map(Transfer::hops);
        own.into_iter().chain(legs.iter().map(|leg| leg as _)).chain(hops)
    }

    /// Those of them that can have a booking.
    pub(crate) fn bookable(&self) -> impl Iterator<Item = &dyn Booked> {
        let legs = self.as_reservation().into_iter().flat_map(Reservation::legs);
        self.as_transfer().map(|it| it as &dyn Booked).into_iter().chain(legs.map(|leg| leg as _))
    }

    /// Where a transfer, or a schedule's runs, write. A transfer that has branches leaves that to them.
    pub fn destinations(&self) -> Vec<(&End, &RootedPath)> {
        match self {
            Self::Transfer(it) if it.branch_ids().is_empty() => vec![(&it.header().destination, &it.spec().to)],
            Self::Schedule(it) => it.header().destinations().zip(it.spec().destination_paths()).collect(),
            _ => Vec::new(),
        }
    }

    pub fn options(&self) -> Option<&CopyOptions> {
        match self {
            Self::Transfer(it) => Some(&it.spec().options),
            Self::Schedule(it) => Some(&it.spec().options),
            Self::Checkup(_) | Self::Reservation(_) => None,
        }
    }

    /// Whether it cannot go on without these endpoints. A transfer can without one of its destinations or relays, and a branch
    /// goes with its transfer.
    pub fn depends_on(&self, endpoints: &[Uuid]) -> bool {
        let is_one = |end: &End| endpoints.contains(&end.endpoint);
        match self {
            Self::Transfer(it) if self.is_branch() => is_one(&it.header().destination) && !is_one(&it.header().source),
            Self::Transfer(it) if !it.branch_ids().is_empty() => is_one(&it.header().source),
            _ => self.headers().flat_map(Header::all_ends).any(is_one),
        }
    }

    /// The ends to which it can bring its tenant's data.
    pub fn receivers(&self) -> Vec<&End> {
        match self {
            Self::Reservation(_) => self.tasks().flat_map(|leg| leg.header().ends()).collect(),
            Self::Checkup(_) => Vec::new(),
            _ => self.headers().take(1).flat_map(|header| header.all_ends().skip(1)).collect(),
        }
    }

    pub fn is_dry_run(&self) -> bool {
        self.as_transfer().is_some_and(|it| it.spec().dry_run)
            || self.as_reservation().is_some_and(Reservation::is_dry_run)
    }

    /// Whether the reconciler still has work here.
    pub fn is_live(&self) -> bool {
        !self.state().is_final() || self.tasks().any(Task::is_live)
    }

    /// Why its promise is no longer guaranteed.
    pub fn risk(&self) -> Option<String> {
        match self {
            Self::Reservation(it) => it.risk(),
            Self::Schedule(it) => it.risk().cloned(),
            _ => self.tasks().next()?.guarantee.risk().cloned(),
        }
    }

    /// When it was submitted, or its start if that is later. `None` for a schedule.
    pub fn began_at(&self) -> Option<Time> {
        self.kinds().next().map(|it| it.task().header().created_at.max(it.start()))
    }

    /// Until then the reconciler need not look at it.
    pub fn wakes_at(&self, settings: &Settings) -> Time {
        let at = match self {
            Self::Schedule(it) => it.next_run(),
            _ => {
                let lapses_at = self.as_reservation().and_then(Reservation::lapses_at);
                self.kinds().map(|it| it.wakes_at(settings)).chain(lapses_at).min()
            }
        };
        at.unwrap_or(Time::MAX_UTC)
    }

    /// Puts its bookings in the calendar, as the endpoints' figures now make them.
    pub(crate) fn book(&self, context: &mut PlanContext, now: Time) {
        self.bookable().for_each(|task| task.book(context, now));
        self.as_schedule().into_iter().for_each(|schedule| schedule.book(context));
    }

    /// Its rates and its progress, for a chart.
    pub fn sample(&self, at: Time) -> Sample {
        let metered = || self.tasks().map(|task| task.meter().delivered()).fold(0, u64::saturating_add);
        let paths = match self {
            Self::Transfer(it) => it.paths_from_source(),
            _ => self.kinds().flat_map(|it| it.task().path_views(it.misses_an_agent())).collect(),
        };
        let paths = paths.into_iter().map(|path| PathSample {
            allocation_id: path.allocation_id,
            links: path.links,
            granted_bps: path.granted_bps,
            rate_bps: path.health.rate_bps,
            state: path.health.state,
        });
        let delivered_bytes = self.as_transfer().map_or_else(metered, Transfer::transferred_bytes);
        Sample { at, delivered_bytes, paths: paths.collect() }
    }

    /// `None` for a checkup. Operators see names of files only in what an operator submitted.
    pub fn view(&self, for_operator: bool, now: Time) -> Option<View> {
        Some(match self {
            Self::Transfer(it) => View::Transfer(Box::new(it.view(for_operator))),
            Self::Checkup(_) => return None,
            Self::Reservation(it) => View::Reservation(Box::new(it.view(for_operator, now))),
            Self::Schedule(it) => View::Schedule(Box::new(it.view(for_operator))),
        })
    }

    /// In the order of [`Self::kinds`]. A transfer's change may add hops, which then have their turn too.
    pub(crate) fn edit_kinds(&mut self, mut change: impl FnMut(&mut dyn Reconcile)) {
        match self {
            Self::Transfer(it) => {
                change(&mut **it);
                it.hops_mut().for_each(change);
            }
            Self::Checkup(it) => change(&mut **it),
            Self::Reservation(it) => it.parts_mut().1.iter_mut().for_each(|leg| change(leg)),
            Self::Schedule(_) => {}
        }
    }

    pub(crate) fn bookable_mut(&mut self) -> impl Iterator<Item = &mut dyn Booked> {
        let (own, legs): (Option<&mut dyn Booked>, &mut [Leg]) = match self {
            Self::Transfer(it) => (Some(&mut **it), &mut []),
            Self::Reservation(it) => (None, it.parts_mut().1),
            Self::Checkup(_) | Self::Schedule(_) => (None, &mut []),
        };
        own.into_iter().chain(legs.iter_mut().map(|leg| leg as _))
    }

    fn lifecycle_mut(&mut self) -> &mut Lifecycle {
        match self {
            Self::Transfer(it) => &mut it.task_mut().lifecycle,
            Self::Checkup(it) => &mut it.task_mut().lifecycle,
            Self::Reservation(it) => it.parts_mut().0,
            Self::Schedule(it) => it.lifecycle_mut(),
        }
    }

    pub(crate) fn note(&mut self, kind: EventKind, message: &str, now: Time) {
        self.lifecycle_mut().note(kind, message, now);
    }

    pub(crate) fn rename(&mut self, renaming: &Renaming) {
        self.edit_kinds(|it| it.task_mut().header.rename(renaming));
        match self {
            Self::Reservation(it) => it.rename_tenant(renaming),
            Self::Schedule(it) => it.rename(renaming),
            Self::Transfer(it) => it.rename_members(renaming),
            Self::Checkup(_) => {}
        }
    }

    /// Its events have been stored.
    pub(crate) fn clear_events(&mut self) {
        self.lifecycle_mut().take_events();
    }

    /// Asking twice changes nothing. A checkup ends by itself within seconds, and takes no action.
    pub(crate) fn act(&mut self, action: Action, who: &str, now: Time) {
        match self {
            Self::Transfer(it) => it.act(action, who, now),
            Self::Checkup(_) => {}
            Self::Reservation(it) => it.act(action, who, now),
            Self::Schedule(it) => it.act(action, who, now),
        }
    }

    /// Call this after each change, before it is stored.
    pub(crate) fn conclude(&mut self, now: Time) {
        let was_booked = match self {
            Self::Transfer(transfer) => {
                transfer.conclude(now);
                transfer.was_booked()
            }
            Self::Reservation(reservation) => {
                reservation.follow_legs(now);
                true
            }
            Self::Checkup(_) | Self::Schedule(_) => false,
        };
        if was_booked && !self.is_live() && !self.is_dry_run() && self.state() != State::Refused {
            self.note(EventKind::Released, "all bandwidth has been given back", now);
        }
    }
}
