//! A token bucket that may go into debt, so that a sender can always emit a whole batch.

use std::time::{Duration, Instant};

/// Amounts are bytes, and rates are bytes per second.
#[derive(Clone, Debug)]
pub(crate) struct TokenBucket {
    rate: f64,
    depth: f64,
    catch_up: f64,
    tokens: f64,
    updated: Instant,
    next_acknowledgement: Instant,
}

impl TokenBucket {
    /// How much of the rate may be made up after a late wake-up, in seconds.
    const CATCH_UP: f64 = 0.004;
    /// What is made up stands in the path's queue for long afterwards, and every message would wait behind it.
    const CATCH_UP_WITH_MESSAGES: f64 = 0.0005;
    /// Enough for a handshake.
    const MIN_DEPTH: f64 = 6000.0;
    /// The part of the rate that acknowledgements may take. If they took it all, a queue that a handshake has left in a
    /// shaper would never drain, and the peer would slow down for it.
    const FOR_ACKNOWLEDGEMENTS: f64 = 0.4;
    /// A larger packet with no data is a probe or part of a handshake.
    const LARGEST_ACKNOWLEDGEMENT: usize = 200;
    /// In seconds. QUIC gathers acknowledgements for about as long by itself, so less is not worth a wake-up.
    const SHORTEST_PAUSE: f64 = 0.001;

    pub(crate) fn full(rate: f64, depth: f64, now: Instant) -> Self {
        Self { rate, depth, catch_up: Self::CATCH_UP, tokens: depth, updated: now, next_acknowledgement: now }
    }

    fn pacing_depth(rate: f64, catch_up: f64) -> f64 {
        (rate * catch_up).max(Self::MIN_DEPTH)
    }

    pub(crate) fn pacer(rate: f64, now: Instant) -> Self {
        Self::full(rate, Self::pacing_depth(rate, Self::CATCH_UP), now)
    }

    /// It takes effect when the pace is next set.
    pub(crate) fn catch_up(&mut self, has_messages: bool, turn: Duration) {
        self.catch_up =
            if has_messages { Self::CATCH_UP_WITH_MESSAGES } else { Self::CATCH_UP + 2.0 * turn.as_secs_f64() };
    }

    pub(crate) fn rate(&self) -> f64 {
        self.rate
    }

    pub(crate) fn pace_at(&mut self, rate: f64, now: Instant) {
        self.refill(now);
        self.depth = Self::pacing_depth(rate, self.catch_up);
        // A debt run up at a high rate would silence the path for seconds at a low one.
        if rate < self.rate {
            self.tokens = self.tokens.max(-self.depth / 2.0);
        }
        self.rate = rate;
    }

    fn refill(&mut self, now: Instant) {
        self.tokens =
            self.depth.min(self.tokens + self.rate * now.saturating_duration_since(self.updated).as_secs_f64());
        self.updated = self.updated.max(now);
    }

    /// One of so many equal parts, for a sender whose bytes are charged here afterwards. Each owes the whole debt.
    pub(crate) fn part(&mut self, count: usize, now: Instant) -> Self {
        self.refill(now);
        Self { tokens: self.tokens.min(self.tokens / count as f64), ..*self }
    }

    pub(crate) fn charge(&mut self, bytes: usize, now: Instant) {
        self.refill(now);
        self.tokens -= bytes as f64;
    }

    /// Notes a packet with no data. The next waits, and covers more.
    pub(crate) fn acknowledged(&mut self, bytes: usize, now: Instant) {
        let seconds =
            bytes.min(Self::LARGEST_ACKNOWLEDGEMENT) as f64 / (self.rate * Self::FOR_ACKNOWLEDGEMENTS).max(1.0);
        if seconds >= Self::SHORTEST_PAUSE {
            self.next_acknowledgement = now + Duration::from_secs_f64(seconds);
        }
    }

    pub(crate) fn next_acknowledgement(&self) -> Instant {
        self.next_acknowledgement
    }

    /// When the debt will be no more than `allowed_debt`.
    pub(crate) fn ready_at(&self, allowed_debt: f64) -> Instant {
        self.updated + Duration::from_secs_f64((-allowed_debt - self.tokens).max(0.0) / self.rate.max(1.0))
    }
}
