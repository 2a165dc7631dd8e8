//! `spanlease run`

mod environment;
mod job;

use std::{cell::Cell, convert::Infallible, ffi::OsString, time::Duration};

use ipnet::IpNet;
use reqwest::Method;
use spanlease_api_types::{
    reservation::{NewReservation, Reservation},
    service::{NewRoute, NewShare, Service, ServiceState, Socket},
    state::State,
    task::{Task, TaskKind},
    transfer::Location,
};
use spanlease_model::{
    Invalid, Name, inert,
    problem::{Code, Failure},
    units::{format_duration, parse_duration},
};
use uuid::Uuid;

use self::{
    environment::Environment,
    job::{Ending, Signals},
};
use super::{reserve::Terms, selection::WhichLinks, services::socket};
use crate::{
    client::Client, event_stream::EventStream, exit::Exit, output::Output, parse, progress::Progress, render, share_env,
};

/// After `kill -9`, the booking lapses within this long.
const LEASE_S: u64 = 45;
const RENEW_EVERY: Duration = Duration::from_secs(10);
const LONGEST_EXTENSION: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    terms: Terms,
    /// How long the job is expected to take, such as 12h; that much is guaranteed
    #[arg(long = "for", value_parser = parse_duration, value_name = "DURATION")]
    duration: Duration,
    /// Let the reservation end after --for, though the job is still running and there is room
    #[arg(long)]
    no_extend: bool,
    /// Route the hosts behind an endpoint's gateway, such as hq=10.1.0.0/24; repeat it for each prefix and endpoint
    #[arg(long, value_parser = parse::prefix, value_name = "ENDPOINT=CIDR")]
    net: Vec<(Name, IpNet)>,
    /// Share this directory with the job, which gets the variables that S3 clients need; repeatable
    #[arg(long, value_parser = parse::location, value_name = "ENDPOINT:/PATH")]
    share: Vec<Location>,
    /// Where a --share is served, such as aidc=127.0.0.1:7200; one for each, in their order
    #[arg(long, value_parser = socket, value_name = "ENDPOINT=ADDR:PORT")]
    listen: Vec<Socket>,
    /// Links within a shared directory are always followed; anything but keep also follows the others, within the endpoint's root
    #[arg(long, value_enum, default_value = "keep", value_name = "WHICH")]
    links: WhichLinks,
    /// Give up, with exit code 8, if the job cannot start within this long
    #[arg(long, value_parser = parse_duration, value_name = "DURATION", default_value = "10m")]
    timeout: Duration,
    /// The job, whose exit code becomes this command's
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// What the job needs on its reservation.
struct Plan {
    route: NewRoute,
    shares: Vec<NewShare>,
    command: Vec<OsString>,
    timeout: Duration,
}

impl Args {
    fn split(self) -> anyhow::Result<(NewReservation, Plan)> {
        if self.share.len() != self.listen.len() {
            return Err(Invalid("each --share needs one --listen, such as --listen aidc=127.0.0.1:7200".into()).into());
        }
        self.listen.iter().try_for_each(|listen| share_env::check_address(listen, "--share"))?;
        let links = self.links.into();
        let share = |(source, listen)| NewShare { source, listen, tls: false, links, require_token: true };
        let mut route = NewRoute { nets: Default::default() };
        self.net.into_iter().for_each(|(endpoint, net)| route.nets.entry(endpoint).or_default().push(net));
        let request = NewReservation {
            duration_s: Some(parse::seconds(self.duration)),
            lease_s: Some(LEASE_S),
            extend_s: (!self.no_extend).then(|| parse::seconds(self.duration.min(LONGEST_EXTENSION)).max(1)),
            ..self.terms.request()?
        };
        let shares = self.share.into_iter().zip(self.listen).map(share).collect();
        Ok((request, Plan { route, shares, command: self.command, timeout: self.timeout }))
    }
}

/// A reservation that this command has made.
struct Booking<'a> {
    client: &'a Client,
    id: Uuid,
    output: Output,
}

impl Booking<'_> {
    /// Says when the job has lost its reservation or is about to. The job is left to run, since it may have work to save.
    async fn keep_alive(&self, every: Duration) -> Infallible {
        let (id, mut said) = (self.id, None);
        loop {
            let renew = async {
                let request = self.client.request(Method::POST, &format!("/reservations/{id}/renew"));
                anyhow::Ok(self.client.send(request.timeout(RENEW_EVERY)).await?.json::<Reservation>().await?)
            };
            let (renewed, ()) = tokio::join!(renew, tokio::time::sleep(every / 10));
            let news = match &renewed {
                Ok(it) if it.state.is_final() => {
                    self.output.warn(format_args!("reservation {id} has ended, as `spanlease events {id}` explains"));
                    return std::future::pending().await;
                }
                Ok(it) => it.notice.clone().filter(|_| it.state != State::Scheduled),
                Err(error) => Some(format!("its lease is not renewed, and that is tried again: {error}")),
            };
            if let Some(news) = news.as_ref().filter(|_| news != said) {
                self.output.warn(format_args!("reservation {id}: {}", inert(news)));
            }
            said = news;
            tokio::time::sleep(if renewed.is_ok() { every * 9 / 10 } else { every / 10 }).await;
        }
    }

    /// Returns once the rate and every service are in force. `waits_for` says what is not yet.
    async fn prepare(&self, plan: &Plan, waits_for: &Cell<Option<String>>) -> anyhow::Result<Environment> {
        let (client, id, mut made) = (self.client, self.id, Vec::<Service>::new());
        for share in &plan.shares {
            made.push(client.post(&format!("/reservations/{id}/shares"), share).await?);
        }
        if !plan.route.nets.is_empty() {
            made.push(client.post(&format!("/reservations/{id}/routes"), &plan.route).await?);
        }
        let is_settled = |task: &Task| {
            let Task::Reservation(it) = task else { return true };
            let own = || it.services.iter().filter(|service| made.iter().any(|own| own.id == service.id));
            waits_for.set(own().find_map(|service| service.notice.clone()).or(it.notice.clone()));
            own().any(|service| service.state.is_final())
                || (it.state == State::Running
                    && own().filter(|it| it.state == ServiceState::Active).count() == made.len())
        };
        let mut stream = EventStream::new(client, TaskKind::Reservation, id, true);
        let Task::Reservation(reservation) = Progress::new(self.output, false).until(&mut stream, is_settled).await?
        else {
            anyhow::bail!("the broker's answer is not understood");
        };
        if let Some(error) = reservation.services.iter().find_map(|service| service.error.clone()) {
            return Err(error.into());
        }
        let has_ended = reservation.state.is_final() || reservation.services.iter().any(|it| it.state.is_final());
        anyhow::ensure!(!has_ended, "reservation {id}, or a service on it, was ended before the job could start");
        for (kind, notice) in reservation.services.iter().filter_map(|it| Some((it.kind, it.notice.as_ref()?))) {
            self.output.warn(format_args!("warning: {kind}: {}", inert(notice)));
        }
        self.output.note(format_args!("reservation {id} is in force until {}", render::time(reservation.end)));
        Environment::new(&client.path, &reservation, &made)
    }

    async fn run_job(&self, plan: &Plan, signals: &mut Signals) -> anyhow::Result<Ending> {
        let waits_for = Cell::new(None);
        let environment = tokio::select! {
            signal = signals.next() => return Ok(Ending::Interrupted(signal)),
            prepared = tokio::time::timeout(plan.timeout, self.prepare(plan, &waits_for)) => prepared.ok().transpose()?,
        };
        let Some(environment) = environment else {
            let cause = waits_for.take().unwrap_or("the rate is not in force".into());
            let waited = format_duration(plan.timeout);
            self.output.warn(format_args!("error: the job has not started within {waited}: {}", inert(cause)));
            return Ok(Ending::Code(Exit::TimedOut as i32));
        };
        job::run(&plan.command, &environment, signals, self.output).await
    }

    /// A failure here must not hide how the job has ended.
    async fn release(&self) {
        let id = self.id;
        match self.client.post::<Reservation>(&format!("/reservations/{id}/release"), &()).await {
            Ok(it) if it.releasing => {
                self.output.warn(format_args!("reservation {id} is released once its copies have ended"))
            }
            Ok(it) if it.state == State::Succeeded => self.output.note(format_args!("reservation {id} is given back")),
            Ok(it) => self.output.note(format_args!("reservation {id} had already ended: {}", it.state)),
            Err(error) => self.output.warn(format_args!(
                "warning: reservation {id} is not released, and lapses after {LEASE_S} s of a running broker: {}",
                inert(format!("{error:#}"))
            )),
        }
    }
}

/// Stdout is the job's alone.
pub(crate) async fn run(client: &Client, args: Args, output: Output) -> anyhow::Result<Exit> {
    let renew_every = RENEW_EVERY.min(args.duration / 4).max(Duration::from_millis(100));
    let ((request, plan), mut signals) = (args.split()?, Signals::take_over()?);
    let reservation: Reservation = client.post("/reservations", &request).await?;
    if let Some(refusal) = reservation.refusal {
        let failure = Failure::new(Code::NoCapacity, &refusal.detail);
        return Err(Failure { refusal: Some(refusal.into()), ..failure }.into());
    }
    let booking = Booking { client, id: reservation.id, output };
    let ending = tokio::select! {
        ending = booking.run_job(&plan, &mut signals) => ending,
        never = booking.keep_alive(renew_every) => match never {},
    };
    booking.release().await;
    ending?.exit()
}
