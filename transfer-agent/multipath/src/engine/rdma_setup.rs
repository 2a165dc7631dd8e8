//! Gives each path an RDMA lane where it can have one, and keeps that lane's queue pairs whole.

use std::time::Instant;

use super::Engine;
use crate::{
    lane::Lane,
    lane_transport::Link,
    rdma::{
        Message, Nonce, Proposal, RdmaLane, Secret, Site,
        fabric::{Port, UNANSWERED},
    },
    streams::send_buffer::LaneId,
};

/// A reason, and whether it will last.
type Trouble = (String, bool);

impl Engine {
    /// The ports whose completions should wake the engine.
    pub(crate) fn rdma_ports(&self) -> impl Iterator<Item = (LaneId, &dyn Port)> {
        let lanes = self.paths.iter().flat_map(|path| &path.lanes);
        lanes.filter_map(|lane| Some((lane.id, lane.link.rdma()?.port())))
    }

    /// Call [`Self::advance`] after this.
    pub(crate) fn doorbell_rang(&mut self, id: LaneId) {
        for lane in self.paths.iter_mut().flat_map(|path| &mut path.lanes).filter(|lane| lane.id == id) {
            lane.closed |= lane.link.rdma_mut().is_some_and(|rdma| !rdma.rearm());
        }
    }

    /// Why no path will ever carry data, if RDMA is required and none can have it.
    pub(super) fn refusal(&self) -> Option<String> {
        let mut reasons = self.paths.iter().map(|path| path.rdma.refusal()).collect::<Option<Vec<_>>>()?;
        reasons.dedup();
        (!reasons.is_empty()).then(|| format!("--transport rdma allows no path: {}", reasons.join("; ")))
    }

    pub(super) fn tend_rdma(&mut self, index: usize, now: Instant) {
        let (wanted, leads) = (self.outbox.queued() > 0, self.connector.leads);
        let path = &mut self.paths[index];
        path.rdma.required |= self.rdma.required;
        path.watch_rdma(wanted, now);
        if !path.rdma.may_try(now) || (!leads && path.rdma_lane().is_some()) {
            return;
        }
        let Some(control) = path.lanes.iter().position(Lane::is_control) else {
            return;
        };
        let proposal = if leads { self.offer_pair(index, control, now) } else { self.ask(index, now) };
        match proposal {
            Ok(Some(proposal)) => self.propose(index, control, proposal),
            Ok(None) => {}
            Err(trouble) => {
                let decline = self.give_up(index, trouble, now);
                // Or the peer would go on to use QUIC.
                if self.rdma.required {
                    self.propose(index, control, decline);
                }
            }
        }
    }

    /// A message has come on the QUIC lane `control`.
    pub(super) fn hear_rdma(&mut self, index: usize, control: usize, payload: &[u8], now: Instant) {
        let Some(Message { required, proposal }) = Message::decode(payload) else { return };
        let (path, leads) = (&mut self.paths[index], self.connector.leads);
        (path.rdma.required, path.rdma.asked) = (required || self.rdma.required, false);
        let answer = match proposal {
            Proposal::Ask if leads => {
                path.rdma.try_at_once();
                self.offer_pair(index, control, now)
            }
            Proposal::Offer(offer) if !leads => self
                .secret(index, control, &offer.nonce)
                .and_then(|secret| self.with_lane(index, now, |lane, site| lane.accept(&offer, site, secret, now))),
            Proposal::Accept { serial, terms } if leads && path.rdma_lane().is_some() => {
                self.with_lane(index, now, |lane, site| {
                    lane.accepted(serial, &terms, site, now);
                    Ok(None)
                })
            }
            Proposal::Decline { reason, lasting } => {
                self.give_up(index, (reason, lasting), now);
                Ok(None)
            }
            _ => Ok(None),
        };
        if let Some(answer) = answer.unwrap_or_else(|trouble| Some(self.give_up(index, trouble, now))) {
            self.propose(index, control, answer);
        }
    }

    fn propose(&mut self, index: usize, control: usize, proposal: Proposal) {
        let lane = &mut self.paths[index].lanes[control];
        lane.pending |= lane.link.send(None, &Message { required: self.rdma.required, proposal }.encode(), 2);
    }

    /// A pair cannot be had. Those that work are kept.
    fn give_up(&mut self, index: usize, (reason, lasting): Trouble, now: Instant) -> Proposal {
        let path = &mut self.paths[index];
        let lane = path.lanes.iter_mut().find(|lane| lane.link.is_rdma() && !lane.closed);
        if let Some(lane) = lane
            && let Some(rdma) = lane.link.rdma_mut()
        {
            rdma.withdraw_offers();
            if rdma.ready_pairs() > 0 {
                tracing::debug!("no further queue pair: {reason}");
                path.rdma.pause(path.spec.rtt, now);
                return Proposal::Decline { reason, lasting };
            }
            // Marked as retiring, its closing is no second failure.
            (lane.closed, lane.retiring) = (true, true);
        }
        path.rdma.failed(&reason, lasting, now);
        Proposal::Decline { reason, lasting }
    }

    fn open_port(&self, index: usize) -> Result<Box<dyn Port>, Trouble> {
        let spec = &self.paths[index].spec;
        // A controller may yet take RoCE in, when it confirms an allocation.
        let fabric = self.rdma.fabric(spec).map_err(|reason| (reason, spec.allocated || !spec.by_port))?;
        fabric.open(spec.local.ip()).map_err(|reason| (reason, true))
    }

    /// Opens the path's lane first, if it has none.
    fn with_lane<T>(
        &mut self,
        index: usize,
        now: Instant,
        act: impl FnOnce(&mut RdmaLane, &Site<'_>) -> Result<T, String>,
    ) -> Result<T, Trouble> {
        if self.paths[index].rdma_lane().is_none() {
            let port = self.open_port(index)?;
            let path = &mut self.paths[index];
            let lockable_bytes = self.rdma.fabric(&path.spec).ok().and_then(|fabric| fabric.lockable_bytes());
            let link = Link::Rdma(Box::new(RdmaLane::new(port, lockable_bytes, path.base_rtt(), now)));
            self.last_id += 1;
            path.lanes.push(Lane::new(self.last_id, path.listener, link, false, now));
        }
        let path = &mut self.paths[index];
        let site = Site {
            rtt: path.base_rtt(),
            // RoCE has no search for the MTU, so after a failure it goes by QUIC's, at the end that makes one.
            largest_packet: (path.rdma.doubted && path.spec.largest_datagram > 0).then_some(path.rdma.largest_packet),
            plaintext: self.rdma.allows_plaintext(&path.spec),
            spec: &path.spec,
        };
        let lane = path.lanes.iter_mut().filter(|lane| !lane.closed).find_map(|lane| lane.link.rdma_mut());
        lane.ok_or_else(|| "the lane has closed".into()).and_then(|lane| act(lane, &site)).map_err(|it| (it, false))
    }

    fn secret(&mut self, index: usize, control: usize, nonce: &Nonce) -> Result<Secret, Trouble> {
        let secret = self.paths[index].lanes[control].link.quic().and_then(|lane| lane.export_secret(nonce));
        secret.ok_or_else(|| ("the TLS session exports no keys".into(), false))
    }

    /// One pair at most, since making it takes the device a few milliseconds.
    fn offer_pair(&mut self, index: usize, control: usize, now: Instant) -> Result<Option<Proposal>, Trouble> {
        if self.paths[index].rdma_lane().is_some_and(Lane::is_silent) {
            return Ok(None);
        }
        let Some(slot) = self.with_lane(index, now, |lane, site| Ok(lane.vacancy(site)))? else { return Ok(None) };
        let (serial, nonce) = (self.paths[index].rdma.next_serial(), rand::random());
        let secret = self.secret(index, control, &nonce)?;
        self.with_lane(index, now, |lane, site| lane.offer((slot, serial), site, (nonce, secret), now).map(Some))
    }

    fn ask(&mut self, index: usize, now: Instant) -> Result<Option<Proposal>, Trouble> {
        self.open_port(index)?;
        let path = &mut self.paths[index];
        if std::mem::replace(&mut path.rdma.asked, true) && path.rdma.trouble().is_none() {
            path.rdma.failed(UNANSWERED, false, now);
        } else {
            path.rdma.pause(path.base_rtt(), now);
        }
        Ok(Some(Proposal::Ask))
    }
}
