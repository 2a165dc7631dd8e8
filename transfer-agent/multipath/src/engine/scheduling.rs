//! Puts flowlets on lanes: first those that need another lane, then new ones.

use std::time::{Duration, Instant};

use super::{Engine, Output};
use crate::{
    lane::Lane,
    path::Path,
    scheduler::{self, LaneEstimate},
    streams::send_buffer::{FrameId, LaneId, PendingFrame},
};

/// A path's index, and a lane's index within it.
type LaneIndex = (usize, usize);

/// A frame this small goes out at once, even on a lane with a backlog.
const SMALL: usize = 256;
/// A resent flowlet overtakes new data, so it may join a backlog of this many seconds.
const RESEND_BACKLOG: f64 = 0.006;
/// So may a message, and on a slow lane it may join this many bytes more.
const MESSAGE_BACKLOG: f64 = 65_536.0;
/// Data moves to or from a backup path for this many times the rate.
const CLEARLY_BETTER: f64 = 1.25;
/// How many of the oldest frames are checked for being overdue.
const OVERDUE_CHECKED: usize = 16;

impl Engine {
    /// After a lane or path has changed for the worse, looks again at where every frame is. A frame whose lane
    /// recovers before its turn is not resent, so a false alarm costs only the duplicates made meanwhile.
    pub(super) fn review_pending_frames(&mut self) {
        let all: Vec<FrameId> = self.send_buffer.pending_frames().map(|(id, _)| id).collect();
        self.send_buffer.needs_lane.extend(all);
    }

    fn lane(&self, id: LaneId) -> Option<(usize, &Lane)> {
        self.paths
            .iter()
            .enumerate()
            .find_map(|(index, path)| Some((index, path.lanes.iter().find(|lane| lane.id == id)?)))
    }

    /// Whether the frame has been on its last lane for several times what delivery should take.
    fn is_overdue(&self, frame: &PendingFrame, now: Instant) -> bool {
        frame.lanes.last().and_then(|&id| self.lane(id)).is_some_and(|(path, lane)| {
            let sending = Duration::from_secs_f64(frame.len as f64 / self.paths[path].allowed_rate());
            now > frame.last_sent + 4 * (lane.transport.delivery_time() + sending) + Duration::from_millis(20)
        })
    }

    pub(super) fn review_overdue(&mut self, now: Instant) {
        let overdue: Vec<FrameId> = self.overdue(now, OVERDUE_CHECKED).collect();
        self.send_buffer.needs_lane.extend(overdue);
    }

    pub(super) fn overdue(&self, now: Instant, among: usize) -> impl Iterator<Item = FrameId> {
        self.send_buffer
            .pending_frames()
            .take(among)
            .filter(move |(_, frame)| self.is_overdue(frame, now))
            .map(|(id, _)| id)
    }

    /// The paths that may take a frame. One that is suppressed will do when no other answers.
    fn open_paths(&self, now: Instant, urgent: bool) -> Vec<usize> {
        let mut open: Vec<usize> = (0..self.paths.len())
            .filter(|&index| self.paths[index].is_alive() && (urgent || self.paths[index].carries_bulk()))
            .collect();
        if open.iter().any(|&index| !self.paths[index].is_suppressed(now)) {
            open.retain(|&index| !self.paths[index].is_suppressed(now));
        }
        open
    }

    /// Decides whether a backup path carries the data. A reservation has its rate once, however many paths hold it.
    pub(super) fn choose_backup(&mut self, now: Instant) {
        if !self.paths.iter().any(|path| path.spec.backup) {
            return self.active_backup = None;
        }
        let open = self.open_paths(now, false);
        let paths = || open.iter().map(|&index| &self.paths[index]);
        let main: f64 = paths().filter(|path| !path.spec.backup).map(Path::total_share).sum();
        let choices = paths().filter(|path| path.spec.backup).map(|path| (Some(path.spec.id), path.total_share()));
        let weight =
            |&(choice, rate): &(_, f64)| if choice == self.active_backup { rate * CLEARLY_BETTER } else { rate };
        let best = choices.chain([(None, main)]).max_by(|a, b| weight(a).total_cmp(&weight(b)));
        self.active_backup = best.and_then(|(choice, _)| choice);
    }

    /// The open paths for bulk data, and those for urgent frames.
    fn usable_paths(&self, now: Instant) -> [Vec<usize>; 2] {
        [false, true].map(|urgent| {
            let mut open = self.open_paths(now, urgent);
            let chosen = |&index: &usize| {
                let spec = &self.paths[index].spec;
                self.active_backup.map_or(!spec.backup, |active_backup| active_backup == spec.id)
            };
            if open.iter().any(chosen) {
                open.retain(chosen);
            }
            open
        })
    }

    fn estimates(&self, paths: &[usize], now: Instant) -> Vec<(LaneIndex, LaneEstimate)> {
        let lanes = paths
            .iter()
            .flat_map(|&path| self.paths[path].lanes.iter().enumerate().map(move |(lane, it)| ((path, lane), it)));
        lanes
            .filter(|(_, lane)| lane.share > 0.0 && !lane.retiring)
            .map(|(index, lane)| (index, lane.estimate(now)))
            .collect()
    }

    fn assign(&mut self, id: FrameId, (path, lane): LaneIndex, now: Instant) -> bool {
        let (lane, Some(frame)) = (&mut self.paths[path].lanes[lane], self.send_buffer.frame_mut(id)) else {
            return true;
        };
        let sent = lane.transport.send(Some(id), &frame.chunks, frame.priority());
        if sent {
            frame.lanes.push(lane.id);
            frame.last_sent = now;
            lane.pending = true;
        }
        sent
    }

    pub(super) fn schedule(&mut self, now: Instant) {
        if !self.send_buffer.needs_lane.is_empty() || self.send_buffer.next_stream().is_some() {
            let open = self.usable_paths(now);
            let clear = self.schedule_resends(now, &open);
            self.schedule_new(now, &open, clear);
        }
        for lane in self
            .paths
            .iter_mut()
            .flat_map(|path| &mut path.lanes)
            .filter(|lane| lane.transport.backlog() == 0 && !lane.is_draining(now))
        {
            lane.rate.on_app_limited();
        }
    }

    /// Unless the way is `clear`, only what is urgent goes.
    fn schedule_new(&mut self, now: Instant, open: &[Vec<usize>; 2], clear: bool) {
        while let Some(ready) = self.send_buffer.next_stream().filter(|ready| clear || ready.urgent) {
            let mut estimates = self.estimates(&open[usize::from(ready.urgent)], now);
            for (_, estimate) in estimates.iter_mut().filter(|_| ready.urgent) {
                estimate.has_room |= estimate.backlog < estimate.rate * RESEND_BACKLOG + MESSAGE_BACKLOG;
            }
            let Some((index, estimate)) = scheduler::choose(&estimates, ready.queued) else { break };
            let (id, bytes) = self.send_buffer.take_flowlet(ready, estimate.flowlet_size(), now);
            self.outputs.push_back(Output::Taken { stream: ready.stream, bytes });
            self.last_data = Some(now);
            if !self.assign(id, index, now) {
                self.send_buffer.needs_lane.insert(id);
                break;
            }
        }
    }

    /// False if some frame is still waiting for a lane, in which case new data must wait behind it.
    fn schedule_resends(&mut self, now: Instant, open: &[Vec<usize>; 2]) -> bool {
        if open[1].is_empty() {
            return false;
        }
        let mut blocked = false;
        let mut next = 0;
        while let Some(&id) = self.send_buffer.needs_lane.range(next..).next() {
            next = id + 1;
            let Some(frame) = self.send_buffer.get(id) else {
                self.send_buffer.needs_lane.remove(&id);
                continue;
            };
            if blocked && !frame.urgent {
                continue;
            }
            let paths = &open[usize::from(frame.urgent)];
            let mut lanes_with_copy = frame.lanes.iter().filter_map(|&lane| self.lane(lane));
            let healthy = lanes_with_copy.any(|(path, lane)| lane.usable && paths.contains(&path));
            let mut estimates = self.estimates(paths, now);
            estimates.retain(|&((path, lane), _)| !frame.lanes.contains(&self.paths[path].lanes[lane].id));
            if healthy && (estimates.is_empty() || !self.is_overdue(frame, now)) {
                self.send_buffer.needs_lane.remove(&id);
                continue;
            }
            let len = frame.len;
            estimates.iter_mut().for_each(|(_, estimate)| {
                estimate.has_room |= len <= SMALL || estimate.backlog < estimate.rate * RESEND_BACKLOG
            });
            // The receiver is waiting for this one, so it goes to the best lane even if that means waiting for room.
            let best = estimates
                .iter()
                .min_by(|a, b| a.1.arrival(len).total_cmp(&b.1.arrival(len)))
                .filter(|(_, estimate)| estimate.has_room);
            if best.is_some_and(|&(index, _)| self.assign(id, index, now)) {
                self.send_buffer.needs_lane.remove(&id);
            } else {
                blocked = true;
            }
        }
        !blocked
    }
}
