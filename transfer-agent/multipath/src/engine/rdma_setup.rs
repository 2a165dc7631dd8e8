//! Gives each path an RDMA lane where it can have one, and keeps that lane's queue pairs whole.

use std::time::Instant;

use spanlease_model::path_health::Transport;

use super::Engine;
use crate::{
    lane::Lane,
    quic::QuicLane,
    rdma::{
        Message, Nonce, PairConfig, Proposal, RdmaLane, Secret,
        fabric::{Port, UNANSWERED},
    },
    streams::send_buffer::LaneId,
};

/// A reason, and whether it will last.
type SetupError = (String, bool);

impl Engine {
    /// The ports whose completions should wake the engine.
    pub(crate) fn rdma_ports(&self) -> impl Iterator<Item = (LaneId, &dyn Port)> {
        let lanes = self.paths.iter().flat_map(|path| &path.lanes);
        lanes.filter_map(|lane| Some((lane.id, lane.transport.downcast::<RdmaLane>()?.port())))
    }

    /// Call [`Self::advance`] after this.
    pub(crate) fn on_completion_event(&mut self, id: LaneId) {
        for lane in self.paths.iter_mut().flat_map(|path| &mut path.lanes).filter(|lane| lane.id == id) {
            lane.closed |= lane.transport.downcast_mut::<RdmaLane>().is_some_and(|rdma| !rdma.rearm());
        }
    }

    /// Why no path will ever carry data, if RDMA is required and none can have it.
    pub(super) fn refusal(&self) -> Option<String> {
        let mut reasons = self.paths.iter().map(|path| path.rdma.refusal()).collect::<Option<Vec<_>>>()?;
        reasons.dedup();
        (!reasons.is_empty()).then(|| format!("--transport rdma allows no path: {}", reasons.join("; ")))
    }

    pub(super) fn maintain_rdma(&mut self, index: usize, now: Instant) {
        let (wanted, is_leader) = (self.send_buffer.queued() > 0, self.connector.is_leader);
        let path = &mut self.paths[index];
        path.rdma.required |= self.config.rdma.required;
        path.measure_rdma(wanted, now);
        if !path.rdma.may_try(now) || (!is_leader && path.rdma_lane().is_some()) {
            return;
        }
        let Some(control) = path.lanes.iter().position(Lane::is_control) else {
            return;
        };
        let proposal = if is_leader { self.offer_pair(index, control, now) } else { self.ask(index, now) };
        match proposal {
            Ok(Some(proposal)) => self.propose(index, control, proposal),
            Ok(None) => {}
            Err(failure) => {
                let message = self.decline(index, failure, now);
                // Or the peer would go on to use QUIC.
                if self.config.rdma.required {
                    self.propose(index, control, message);
                }
            }
        }
    }

    /// A message has come on the QUIC lane `control`.
    pub(super) fn on_rdma_message(&mut self, index: usize, control: usize, payload: &[u8], now: Instant) {
        let Some(Message { required, proposal }) = Message::decode(payload) else { return };
        let (path, is_leader) = (&mut self.paths[index], self.connector.is_leader);
        (path.rdma.required, path.rdma.asked) = (required || self.config.rdma.required, false);
        let answer = match proposal {
            Proposal::Ask if is_leader => {
                path.rdma.try_at_once();
                self.offer_pair(index, control, now)
            }
            Proposal::Offer(offer) if !is_leader => self
                .secret(index, control, &offer.nonce)
                .and_then(|secret| self.with_lane(index, now, |lane, config| lane.accept(&offer, config, secret, now))),
            Proposal::Accept { serial, parameters } if is_leader && path.rdma_lane().is_some() => {
                self.with_lane(index, now, |lane, config| {
                    lane.accepted(serial, &parameters, config, now);
                    Ok(None)
                })
            }
            Proposal::Decline { reason, permanent } => {
                self.decline(index, (reason, permanent), now);
                Ok(None)
            }
            _ => Ok(None),
        };
        if let Some(answer) = answer.unwrap_or_else(|failure| Some(self.decline(index, failure, now))) {
            self.propose(index, control, answer);
        }
    }

    fn propose(&mut self, index: usize, control: usize, proposal: Proposal) {
        let lane = &mut self.paths[index].lanes[control];
        lane.pending |=
            lane.transport.send(None, &Message { required: self.config.rdma.required, proposal }.encode(), 2);
    }

    /// A pair cannot be had. Those that work are kept.
    fn decline(&mut self, index: usize, (reason, permanent): SetupError, now: Instant) -> Proposal {
        let path = &mut self.paths[index];
        let lane = path.lanes.iter_mut().find(|lane| lane.is(Transport::Rdma) && !lane.closed);
        if let Some(lane) = lane
            && let Some(rdma) = lane.transport.downcast_mut::<RdmaLane>()
        {
            rdma.withdraw_offers();
            if rdma.ready_pairs() > 0 {
                tracing::debug!("no further queue pair: {reason}");
                path.rdma.pause(path.spec.rtt, now);
                return Proposal::Decline { reason, permanent };
            }
            // Marked as retiring, its closing is no second failure.
            (lane.closed, lane.retiring) = (true, true);
        }
        path.rdma.failed(&reason, permanent, now);
        Proposal::Decline { reason, permanent }
    }

    fn open_port(&self, index: usize) -> Result<Box<dyn Port>, SetupError> {
        let spec = &self.paths[index].spec;
        // A controller may yet take RoCE in, when it confirms an allocation.
        let fabric = self.config.rdma.fabric(spec).map_err(|reason| (reason, spec.allocated || !spec.by_port))?;
        fabric.open(spec.local.ip()).map_err(|reason| (reason, true))
    }

    /// Opens the path's lane first, if it has none.
    fn with_lane<T>(
        &mut self,
        index: usize,
        now: Instant,
        act: impl FnOnce(&mut RdmaLane, &PairConfig<'_>) -> Result<T, String>,
    ) -> Result<T, SetupError> {
        if self.paths[index].rdma_lane().is_none() {
            let port = self.open_port(index)?;
            let path = &mut self.paths[index];
            let lockable_bytes = self.config.rdma.fabric(&path.spec).ok().and_then(|fabric| fabric.lockable_bytes());
            let transport = Box::new(RdmaLane::new(port, lockable_bytes, path.base_rtt(), now));
            self.last_id += 1;
            path.lanes.push(Lane::new(self.last_id, path.listener, transport, false, now));
        }
        let path = &mut self.paths[index];
        let config = PairConfig {
            rtt: path.base_rtt(),
            // RoCE has no search for the MTU, so after a failure it goes by QUIC's, at the end that makes one.
            largest_packet: (path.rdma.doubts_mtu && path.spec.largest_datagram > 0)
                .then_some(path.rdma.largest_packet),
            plaintext: self.config.rdma.allows_plaintext(&path.spec),
            spec: &path.spec,
        };
        let lane = path
            .lanes
            .iter_mut()
            .filter(|lane| !lane.closed)
            .find_map(|lane| lane.transport.downcast_mut::<RdmaLane>());
        lane.ok_or_else(|| "the lane has closed".into()).and_then(|lane| act(lane, &config)).map_err(|it| (it, false))
    }

    fn secret(&mut self, index: usize, control: usize, nonce: &Nonce) -> Result<Secret, SetupError> {
        let quic = self.paths[index].lanes[control].transport.downcast::<QuicLane>();
        let secret = quic.and_then(|lane| lane.export_secret(nonce));
        secret.ok_or_else(|| ("the TLS session exports no keys".into(), false))
    }

    /// One pair at most, since making it takes the device a few milliseconds.
    fn offer_pair(&mut self, index: usize, control: usize, now: Instant) -> Result<Option<Proposal>, SetupError> {
        if self.paths[index].rdma_lane().is_some_and(Lane::is_silent) {
            return Ok(None);
        }
        let Some(slot) = self.with_lane(index, now, |lane, config| Ok(lane.slot_to_fill(config)))? else {
            return Ok(None);
        };
        let (serial, nonce) = (self.paths[index].rdma.next_serial(), rand::random());
        let secret = self.secret(index, control, &nonce)?;
        self.with_lane(index, now, |lane, config| lane.offer((slot, serial), config, (nonce, secret), now).map(Some))
    }

    fn ask(&mut self, index: usize, now: Instant) -> Result<Option<Proposal>, SetupError> {
        self.open_port(index)?;
        let path = &mut self.paths[index];
        if std::mem::replace(&mut path.rdma.asked, true) && path.rdma.failure().is_none() {
            path.rdma.failed(UNANSWERED, false, now);
        } else {
            path.rdma.pause(path.base_rtt(), now);
        }
        Ok(Some(Proposal::Ask))
    }
}
