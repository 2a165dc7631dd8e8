//! What the demo measured, as JSON and as a table.

use std::time::Duration;

use serde::Serialize;
use spanlease_api_types::{task::Task, transfer::Transfer};
use spanlease_model::{
    Rate,
    units::{format_duration, format_size},
};

use super::CUT_LINK;
use crate::{output::table, render};

#[derive(Serialize)]
pub(super) struct Report {
    pub(super) transfer: Transfer,
    pub(super) seconds: f64,
    /// Each link's highest booking in the lab.
    pub(super) peak_booked_bps: Vec<(String, Rate)>,
    /// `None` if the transfer ended before the cut.
    pub(super) cut_after_seconds: Option<f64>,
    pub(super) released_after_seconds: f64,
    pub(super) verified_files: u64,
    pub(super) differing: Vec<String>,
}

impl Report {
    pub(super) fn describe(&self, unbooked: Duration, within: u64) -> String {
        let (transfer, seconds) = (&self.transfer, |seconds| format_duration(Duration::from_secs_f64(seconds)));
        let rate = Rate::of(transfer.transferred_bytes, Duration::from_secs_f64(self.seconds));
        let raised: Vec<String> = self.peak_booked_bps.iter().map(|(link, rate)| format!("{link} to {rate}")).collect();
        let carried: Vec<String> = transfer
            .paths
            .iter()
            .map(|path| format!("{} over {}", format_size(path.delivered_bytes), render::path_name(path)))
            .collect();
        let cut = self.cut_after_seconds.map_or("none: the transfer was over too soon".into(), |after| {
            format!(
                "{CUT_LINK} was cut silently after {}; the longest stall was {}",
                seconds(after),
                seconds(transfer.longest_stall_us as f64 / 1e6)
            )
        });
        let mut rows = vec![
            (
                "result",
                format!(
                    "{}: {} in {}, at {rate}",
                    render::state(&Task::Transfer(transfer.clone().into())),
                    format_size(transfer.transferred_bytes),
                    seconds(self.seconds)
                ),
            ),
            (
                "deadline",
                format!("{}; the unbooked line would need {}", seconds(within as f64), format_duration(unbooked)),
            ),
            ("controller", format!("raised {}", raised.join(", "))),
            ("failure", cut),
            ("carried", carried.join(", ")),
            (
                "verified",
                format!(
                    "{} files and links match the source, and {} differ",
                    self.verified_files,
                    self.differing.len()
                ),
            ),
            ("released", format!("the controller held nothing {} after the end", seconds(self.released_after_seconds))),
        ];
        rows.extend(self.differing.iter().take(10).map(|path| ("differs", path.clone())));
        rows.extend(
            transfer
                .problems
                .iter()
                .take(10)
                .map(|it| (if it.skipped { "skipped" } else { "failed" }, format!("{}: {}", it.path, it.reason))),
        );
        rows.extend(transfer.error.iter().map(|error| ("error", error.detail.clone())));
        rows.extend(transfer.refusal.iter().map(|refusal| ("refused", refusal.detail.clone())));
        format!(
            "\n{}",
            table(["MEASURED", "(on an emulated WAN)"], rows.into_iter().map(|(label, text)| [label.into(), text]))
        )
    }
}
