//! Puts flowlets on lanes: first those that need another lane, then new ones.

use std::time::{Duration, Instant};

use super::{Engine, Output};
use crate::{
    lane::Lane,
    path::Path,
    scheduler::{self, Offer},
    streams::send_buffer::{Flight, FlightId, LaneId},
};

/// A path's index, and a lane's index within it.
type Seat = (usize, usize);

/// A frame this small goes out at once, even on a lane with a backlog.
const SMALL: usize = 256;
/// A resent flowlet overtakes new data, so it may join a backlog of this many seconds.
const RESCUE_BACKLOG: f64 = 0.006;
/// So may a message, and on a slow lane it may join this many bytes more.
const MESSAGE_BACKLOG: f64 = 65_536.0;
/// Data moves to or from a backup path for this many times the rate.
const CLEARLY_BETTER: f64 = 1.25;
/// How many of the oldest flights are checked for being overdue.
const WATCHED: usize = 16;

impl Engine {
    /// After a lane or path has changed for the worse, looks again at where every flight is. A flight whose lane
    /// recovers before its turn is not resent, so a false alarm costs only the duplicates made meanwhile.
    pub(super) fn review_flights(&mut self) {
        let all: Vec<FlightId> = self.outbox.flights().map(|(id, _)| id).collect();
        self.outbox.stranded.extend(all);
    }

    fn lane(&self, id: LaneId) -> Option<(usize, &Lane)> {
        self.paths
            .iter()
            .enumerate()
            .find_map(|(index, path)| Some((index, path.lanes.iter().find(|lane| lane.id == id)?)))
    }

    /// Whether the flight has been on its last lane for several times what delivery should take.
    fn is_overdue(&self, flight: &Flight, now: Instant) -> bool {
        flight.lanes.last().and_then(|&id| self.lane(id)).is_some_and(|(path, lane)| {
            let sending = Duration::from_secs_f64(flight.len as f64 / self.paths[path].allowance());
            now > flight.last_sent + 4 * (lane.link.rtt() + sending) + Duration::from_millis(20)
        })
    }

    pub(super) fn review_overdue(&mut self, now: Instant) {
        let overdue: Vec<FlightId> = self.overdue(now, WATCHED).collect();
        self.outbox.stranded.extend(overdue);
    }

    pub(super) fn overdue(&self, now: Instant, among: usize) -> impl Iterator<Item = FlightId> {
        self.outbox.flights().take(among).filter(move |(_, flight)| self.is_overdue(flight, now)).map(|(id, _)| id)
    }

    /// The paths that may take a frame. One that is shunned will do when no other answers.
    fn open_paths(&self, now: Instant, urgent: bool) -> Vec<usize> {
        let mut open: Vec<usize> = (0..self.paths.len())
            .filter(|&index| self.paths[index].answers() && (urgent || self.paths[index].carries_bulk()))
            .collect();
        if open.iter().any(|&index| !self.paths[index].shunned(now)) {
            open.retain(|&index| !self.paths[index].shunned(now));
        }
        open
    }

    /// Decides whether a backup path carries the data. A reservation has its rate once, however many paths hold it.
    pub(super) fn choose_relief(&mut self, now: Instant) {
        if !self.paths.iter().any(|path| path.spec.backup) {
            return self.relief = None;
        }
        let open = self.open_paths(now, false);
        let paths = || open.iter().map(|&index| &self.paths[index]);
        let main: f64 = paths().filter(|path| !path.spec.backup).map(Path::total_share).sum();
        let choices = paths().filter(|path| path.spec.backup).map(|path| (Some(path.spec.id), path.total_share()));
        let weight = |&(choice, rate): &(_, f64)| if choice == self.relief { rate * CLEARLY_BETTER } else { rate };
        let best = choices.chain([(None, main)]).max_by(|a, b| weight(a).total_cmp(&weight(b)));
        self.relief = best.and_then(|(choice, _)| choice);
    }

    /// The open paths for bulk data, and those for urgent frames.
    fn usable_paths(&self, now: Instant) -> [Vec<usize>; 2] {
        [false, true].map(|urgent| {
            let mut open = self.open_paths(now, urgent);
            let chosen = |&index: &usize| {
                let spec = &self.paths[index].spec;
                self.relief.map_or(!spec.backup, |relief| relief == spec.id)
            };
            if open.iter().any(chosen) {
                open.retain(chosen);
            }
            open
        })
    }

    fn offers(&self, paths: &[usize], now: Instant) -> Vec<(Seat, Offer)> {
        let lanes = paths
            .iter()
            .flat_map(|&path| self.paths[path].lanes.iter().enumerate().map(move |(lane, it)| ((path, lane), it)));
        lanes
            .filter(|(_, lane)| lane.share > 0.0 && !lane.retiring)
            .map(|(seat, lane)| (seat, lane.offer(now)))
            .collect()
    }

    fn board(&mut self, id: FlightId, (path, lane): Seat, now: Instant) -> bool {
        let (lane, Some(flight)) = (&mut self.paths[path].lanes[lane], self.outbox.flight(id)) else { return true };
        let sent = lane.link.send(Some(id), &flight.chunks, flight.priority());
        if sent {
            flight.lanes.push(lane.id);
            flight.last_sent = now;
            lane.pending = true;
        }
        sent
    }

    pub(super) fn place(&mut self, now: Instant) {
        if !self.outbox.stranded.is_empty() || self.outbox.waiting().is_some() {
            let open = self.usable_paths(now);
            let clear = self.place_stranded(now, &open);
            self.place_new(now, &open, clear);
        }
        for lane in self
            .paths
            .iter_mut()
            .flat_map(|path| &mut path.lanes)
            .filter(|lane| lane.link.backlog() == 0 && !lane.is_draining(now))
        {
            lane.rate.starved();
        }
    }

    /// Unless the way is `clear`, only what is urgent goes.
    fn place_new(&mut self, now: Instant, open: &[Vec<usize>; 2], clear: bool) {
        while let Some(waiting) = self.outbox.waiting().filter(|waiting| clear || waiting.urgent) {
            let mut offers = self.offers(&open[usize::from(waiting.urgent)], now);
            for (_, offer) in offers.iter_mut().filter(|_| waiting.urgent) {
                offer.has_room |= offer.backlog < offer.rate * RESCUE_BACKLOG + MESSAGE_BACKLOG;
            }
            let Some((seat, offer)) = scheduler::choose(&offers, waiting.queued) else { break };
            let (id, bytes) = self.outbox.cut(waiting, offer.flowlet_size(), now);
            self.outputs.push_back(Output::Taken { stream: waiting.stream, bytes });
            self.last_data = Some(now);
            if !self.board(id, seat, now) {
                self.outbox.stranded.insert(id);
                break;
            }
        }
    }

    /// False if some flight is still waiting for a lane, in which case new data must wait behind it.
    fn place_stranded(&mut self, now: Instant, open: &[Vec<usize>; 2]) -> bool {
        if open[1].is_empty() {
            return false;
        }
        let mut blocked = false;
        let mut next = 0;
        while let Some(&id) = self.outbox.stranded.range(next..).next() {
            next = id + 1;
            let Some(flight) = self.outbox.get(id) else {
                self.outbox.stranded.remove(&id);
                continue;
            };
            if blocked && !flight.urgent {
                continue;
            }
            let paths = &open[usize::from(flight.urgent)];
            let mut carriers = flight.lanes.iter().filter_map(|&lane| self.lane(lane));
            let healthy = carriers.any(|(path, lane)| lane.usable && paths.contains(&path));
            let mut offers = self.offers(paths, now);
            offers.retain(|&((path, lane), _)| !flight.lanes.contains(&self.paths[path].lanes[lane].id));
            if healthy && (offers.is_empty() || !self.is_overdue(flight, now)) {
                self.outbox.stranded.remove(&id);
                continue;
            }
            let len = flight.len;
            offers
                .iter_mut()
                .for_each(|(_, offer)| offer.has_room |= len <= SMALL || offer.backlog < offer.rate * RESCUE_BACKLOG);
            // The receiver is waiting for this one, so it goes to the best lane even if that means waiting for room.
            let best = offers
                .iter()
                .min_by(|a, b| a.1.arrival(len).total_cmp(&b.1.arrival(len)))
                .filter(|(_, offer)| offer.has_room);
            if best.is_some_and(|&(seat, _)| self.board(id, seat, now)) {
                self.outbox.stranded.remove(&id);
            } else {
                blocked = true;
            }
        }
        !blocked
    }
}
