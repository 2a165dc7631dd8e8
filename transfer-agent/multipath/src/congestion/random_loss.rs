//! Tells random loss from congestion: it goes on as before at a rate below what the path has delivered.
//!
//! Both sides of that comparison are samples of many losses. The round that set off a cut will not do for one, since on
//! a narrow or short path it has few packets, and was singled out for its bad luck.

/// Two samples of the same loss then differ by a factor of two about once in thirty times.
const SAMPLE_LOSSES: f64 = 20.0;
/// A sample ends here too, so that a long clean spell does not dilute the loss that follows it.
const SAMPLE_PACKETS: f64 = 8000.0;
/// A policer's loss has ended by the time the path delivers only this much of what it can.
const LOWER_RATE: f64 = 0.9;

/// Some rounds of one lane.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub(crate) seconds: f64,
    pub(crate) packets: f64,
    pub(crate) loss: f64,
    /// What all the path's lanes delivered, per second. If others take up what one gives, its cut shows nothing.
    pub(crate) path_rate: f64,
    /// The lane's limit in the first round.
    pub(crate) limit: Option<f64>,
}

impl Sample {
    fn and(self, next: Self) -> Self {
        let (seconds, packets) = (self.seconds + next.seconds, self.packets + next.packets);
        let loss = (self.loss * self.packets + next.loss * next.packets) / packets;
        let path_rate = (self.path_rate * self.seconds + next.path_rate * next.seconds) / seconds;
        Self { seconds, packets, loss, path_rate, ..self }
    }
}

/// Loss that a lower rate has not cured.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RandomLoss {
    pub(crate) loss: f64,
    /// The lane's limit before the cuts that did not help.
    pub(crate) limit: Option<f64>,
}

#[derive(Debug, Default)]
pub(crate) struct RandomLossDetector {
    gathering: Option<Sample>,
    /// Of the latest samples with much the same loss, the one that delivered most.
    best: Option<Sample>,
}

impl RandomLossDetector {
    pub(crate) fn add(&mut self, round: Sample) -> Option<RandomLoss> {
        let sample = self.gathering.take().map_or(round, |sample| sample.and(round));
        if sample.packets * sample.loss < SAMPLE_LOSSES {
            self.gathering = Some(sample).filter(|_| sample.packets < SAMPLE_PACKETS);
            self.best = self.best.filter(|_| self.gathering.is_some());
            return None;
        }
        let alike = |best: &Sample| (best.loss / 2.0..best.loss * 2.0).contains(&sample.loss);
        let best = self.best.filter(|best| alike(best) && best.path_rate > sample.path_rate);
        self.best = best.or(Some(sample));
        let best = best.filter(|best| sample.path_rate < LOWER_RATE * best.path_rate)?;
        Some(RandomLoss { loss: (sample.loss + best.loss) / 2.0, limit: best.limit })
    }
}
