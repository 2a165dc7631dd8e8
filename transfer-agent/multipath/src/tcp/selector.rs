//! Decides whether a path on which QUIC works sends over TCP all the same.
//!
//! TCP costs far less processor time for each byte, and copes worse with loss. So it is tried when QUIC falls short
//! of a large grant on a clean path, and is either short of processor time or fast enough to use much of it. TCP is kept
//! for as long as it does no worse.

use std::time::{Duration, Instant};

/// In bytes per second. One core fills less than this with QUIC, so a busy host has other work that TCP would not cure.
const LEAST_GRANT: f64 = 2e9 / 8.0;
const MOST_LOSS: f64 = 0.002;
/// QUIC that reaches this part of the grant is left alone.
const ENOUGH_OF_GRANT: f64 = 0.8;
/// TCP is given up below this part of what QUIC reached.
const NO_WORSE: f64 = 0.9;
const QUIC_WINDOW: Duration = Duration::from_millis(100);
const TCP_WINDOW: Duration = Duration::from_millis(500);
const IDLE_AFTER: Duration = Duration::from_secs(5);
/// It doubles with each trial that fails, five times at most.
const RETRY_AFTER: Duration = Duration::from_secs(10);

/// A path at one moment. Rates are in bytes per second.
#[derive(Clone, Copy)]
pub(crate) struct TcpSample {
    pub(crate) at: Instant,
    /// All the bytes that its lanes have ever delivered.
    pub(crate) delivered: f64,
    pub(crate) allowed_rate: f64,
    pub(crate) rtt: Duration,
    pub(crate) loss: f64,
    pub(crate) has_data: bool,
    pub(crate) cpu_bound: bool,
    /// `None` unless the data is on TCP. True if the lanes hold it back.
    pub(crate) tcp_is_full: Option<bool>,
}

struct Trial {
    quic_rate: f64,
    last_data: Instant,
    /// The first window on TCP has its slow start, and is not judged.
    is_warm: bool,
}

#[derive(Default)]
pub(crate) struct TcpSelector {
    trial: Option<Trial>,
    /// When the measurement under way began, and what had been delivered by then.
    window: Option<(Instant, f64)>,
    retry_at: Option<Instant>,
    failures: u32,
}

impl TcpSelector {
    pub(crate) fn prefers_tcp(&self) -> bool {
        self.trial.is_some()
    }

    pub(crate) fn stop(&mut self) {
        (self.trial, self.window) = (None, None);
    }

    /// The rate over a window that ends now.
    fn measure(&mut self, sample: &TcpSample, length: Duration) -> Option<f64> {
        let (since, before) = *self.window.get_or_insert((sample.at, sample.delivered));
        self.window.take_if(|_| sample.at >= since + length)?;
        Some((sample.delivered - before) / (sample.at - since).as_secs_f64())
    }

    pub(crate) fn observe(&mut self, sample: TcpSample) {
        if sample.allowed_rate < LEAST_GRANT {
            return self.stop();
        }
        let Some(mut trial) = self.trial.take() else { return self.observe_quic(&sample) };
        if sample.has_data {
            trial.last_data = sample.at;
        }
        if sample.tcp_is_full.is_none() {
            self.window = None;
        } else if let Some(rate) = self.measure(&sample, TCP_WINDOW.max(20 * sample.rtt))
            && std::mem::replace(&mut trial.is_warm, true)
            && sample.tcp_is_full == Some(true)
            && rate < NO_WORSE * trial.quic_rate.min(sample.allowed_rate)
        {
            self.retry_at = Some(sample.at + RETRY_AFTER * (1 << self.failures.min(5)));
            self.failures += 1;
            return;
        }
        self.trial = Some(trial).filter(|trial| sample.at < trial.last_data + IDLE_AFTER);
    }

    fn observe_quic(&mut self, sample: &TcpSample) {
        let Some(quic_rate) = self.measure(sample, QUIC_WINDOW.max(4 * sample.rtt)) else { return };
        if (sample.cpu_bound || quic_rate > LEAST_GRANT)
            && sample.loss < MOST_LOSS
            // The end that only acknowledges is busy too.
            && (LEAST_GRANT / 10.0..ENOUGH_OF_GRANT * sample.allowed_rate).contains(&quic_rate)
            && self.retry_at.is_none_or(|at| sample.at >= at)
        {
            self.trial = Some(Trial { quic_rate, last_data: sample.at, is_warm: false });
        }
    }
}

#[cfg(test)]
#[allow(clippy::disallowed_methods)]
mod tests {
    use super::*;

    const GBIT: f64 = 1.25e8;

    fn busy_path() -> TcpSample {
        TcpSample {
            at: Instant::now(),
            delivered: 0.0,
            allowed_rate: 10.0 * GBIT,
            rtt: Duration::from_millis(5),
            loss: 0.0,
            has_data: true,
            cpu_bound: true,
            tcp_is_full: None,
        }
    }

    /// The part of so many seconds that is spent on TCP, when each transport reaches these Gbit/s.
    fn time_on_tcp(mut sample: TcpSample, [quic, tcp]: [f64; 2], seconds: u32) -> f64 {
        let (mut selector, mut steps_on_tcp) = (TcpSelector::default(), 0);
        for _ in 0..100 * seconds {
            let on_tcp = selector.prefers_tcp();
            steps_on_tcp += u32::from(on_tcp);
            sample.at += Duration::from_millis(10);
            sample.delivered += 0.01 * GBIT * if on_tcp { tcp } else { quic };
            selector.observe(TcpSample { tcp_is_full: on_tcp.then_some(true), ..sample });
        }
        f64::from(steps_on_tcp) / f64::from(100 * seconds)
    }

    #[test]
    fn tcp_is_kept_where_it_is_faster_and_seldom_tried_where_it_is_not() {
        assert!(time_on_tcp(busy_path(), [3.0, 8.0], 10) > 0.97);
        assert!((0.001..0.02).contains(&time_on_tcp(busy_path(), [3.0, 2.0], 600)));
    }

    #[test]
    fn quic_stays_under_loss_on_an_idle_host_on_a_narrow_grant_and_where_it_is_enough() {
        for (sample, quic) in [
            (TcpSample { loss: 0.01, ..busy_path() }, 3.0),
            (TcpSample { cpu_bound: false, ..busy_path() }, 1.0),
            (TcpSample { allowed_rate: GBIT, ..busy_path() }, 0.5),
            (busy_path(), 9.0),
            (busy_path(), 0.01),
        ] {
            assert_eq!(time_on_tcp(sample, [quic, 10.0], 5), 0.0);
        }
    }
}
