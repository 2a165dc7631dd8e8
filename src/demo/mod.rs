//! `spanlease demo`: one transfer's whole way, through a path failure, with every part a process of its own.

mod dataset;
mod stage;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use serde::Serialize;
use spanlease_api_types::{
    task::{Task, TaskKind},
    transfer::{Location, NewTransfer, Transfer},
};
use spanlease_lab::{Change, Order, Status};
use spanlease_model::{
    Invalid, Rate,
    units::{format_duration, format_size, parse_size},
};

use self::stage::{BASE_RATE, Stage, eventually};
use crate::{
    exit::Exit,
    follow::{Display, Feed},
    output::{Output, table},
    process, render,
};

/// The link that is cut, and how much of the data has crossed by then.
const VICTIM: &str = "north";
const CUT_AT: f64 = 0.4;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Copy this directory, which is only read, instead of generated data
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
    /// How much data to generate; it and its copy go under TMPDIR
    #[arg(long, value_parser = parse_size, default_value = "1GB", conflicts_with = "source")]
    size: u64,
    /// Leave everything running until Ctrl-C, to explore
    #[arg(long)]
    keep: bool,
}

#[derive(Serialize)]
struct Measured {
    transfer: Transfer,
    seconds: f64,
    /// Each link's highest booking in the lab.
    peak_booked_bps: Vec<(String, Rate)>,
    /// `None` if the transfer ended before the cut.
    cut_after_seconds: Option<f64>,
    released_after_seconds: f64,
    verified_files: u64,
    differing: Vec<String>,
}

async fn ending(client: &crate::client::Client, id: uuid::Uuid, mut display: Display) -> anyhow::Result<Transfer> {
    match display.until(&mut Feed::new(client, TaskKind::Transfer, id, true), |_| false).await? {
        Task::Transfer(transfer) => Ok(*transfer),
        other => anyhow::bail!("{id} is a {}", other.kind()),
    }
}

pub(crate) async fn run(args: Args, output: Output) -> anyhow::Result<Exit> {
    let mut stop = std::pin::pin!(process::stop_or_hang_up()?);
    let mut stage = Stage::new()?;
    let result = tokio::select! {
        result = perform(&args, &mut stage, output) => result,
        () = &mut stop => Ok(Exit::Cancelled),
    };
    if args.keep && matches!(result, Ok(exit) if exit != Exit::Cancelled) {
        stage.lab(Order::Link(VICTIM.parse()?, Change { cut: Some(false), ..Change::default() })).await?;
        output.warn(stage.guide()?);
        stop.await;
    }
    stage.strike().await;
    result
}

async fn perform(args: &Args, stage: &mut Stage, output: Output) -> anyhow::Result<Exit> {
    let source = match &args.source {
        Some(dir) => {
            let unusable = |why: String| Invalid(format!("--source {}: {why}", dir.display()));
            let dir = dir.read_dir().and_then(|_| dir.canonicalize()).map_err(|error| unusable(error.to_string()))?;
            ensure!(
                !stage.dir().starts_with(&dir),
                unusable("the demo's own files would be inside it; set TMPDIR to somewhere else".into())
            );
            dir
        }
        None => {
            output.note(format_args!("generating {} of samples in {}", format_size(args.size), stage.dir().display()));
            let (dir, size) = (stage.dir().join("samples"), args.size);
            tokio::task::spawn_blocking(move || dataset::generate(&dir, size).map(|()| dir))
                .await?
                .context("cannot write the samples")?
        }
    };
    output.note("starting the broker, the emulated WAN with its controller, and two agents");
    let client = stage.set_up(&source).await?;
    output.note(stage.portal().await?);

    let location =
        |endpoint: &str, path: &str| anyhow::Ok(Location { endpoint: endpoint.parse()?, path: path.parse()? });
    let (from, to) = (location("hq", "/")?, location("aidc", "/train")?);
    let mut request = NewTransfer { dry_run: true, ..NewTransfer::new(from, to) };
    let scan: Transfer = client.post("/transfers", &request).await?;
    let scan = ending(&client, scan.id, Display::new(output, false)).await?;
    let size = scan
        .size_bytes
        .filter(|_| scan.quote.is_some())
        .with_context(|| format!("the scan failed:\n{}", render::transfer(&scan)))?;
    let unbooked = Duration::from_secs_f64(size as f64 / BASE_RATE.bytes_per_second());
    let within = unbooked.as_secs() / 2 + scan.files.found / 500 + 10;
    output.note(format_args!(
        "{} in {} files would take {} on the site's line of {BASE_RATE}; asking for it within {}",
        format_size(size),
        scan.files.found,
        format_duration(unbooked),
        format_duration(Duration::from_secs(within))
    ));

    (request.dry_run, request.within_s) = (false, Some(within));
    let started = Instant::now();
    let id = client.post::<Transfer>("/transfers", &request).await?.id;
    let (mut peaks, mut cut_after) = (Vec::new(), None);
    let transfer = tokio::select! {
        transfer = ending(&client, id, Display::new(output, true)) => transfer?,
        Err(error) = sabotage(stage, size, started, &mut peaks, &mut cut_after) => return Err(error),
    };
    let took = started.elapsed();
    eventually("the bandwidth to go back", async || {
        stage.lab(Order::Status).await.ok().filter(|status| status.allocations.is_empty())
    })
    .await?;
    let released_after = started.elapsed() - took;

    output.note("reading both trees again to compare them");
    let copy = stage.dir().join("aidc-root/train");
    let (verified_files, differing) = tokio::task::spawn_blocking(move || dataset::compare(&source, &copy)).await?;
    let exit = match Exit::from(&transfer) {
        Exit::Done if !differing.is_empty() => Exit::Failed,
        exit => exit,
    };
    let measured = Measured {
        transfer,
        seconds: took.as_secs_f64(),
        peak_booked_bps: peaks,
        cut_after_seconds: cut_after.map(|after| after.as_secs_f64()),
        released_after_seconds: released_after.as_secs_f64(),
        verified_files,
        differing,
    };
    output.result(&measured, [id], || measured.describe(unbooked, within));
    Ok(exit)
}

/// Watches the lab's own counters, notes what the controller books, and cuts a link in mid-transfer.
async fn sabotage(
    stage: &Stage,
    size: u64,
    started: Instant,
    peaks: &mut Vec<(String, Rate)>,
    cut_after: &mut Option<Duration>,
) -> anyhow::Result<std::convert::Infallible> {
    loop {
        let Status { links, .. } = stage.lab(Order::Status).await?;
        peaks.resize(links.len(), Default::default());
        for (peak, link) in peaks.iter_mut().zip(&links) {
            *peak = (link.name.to_string(), peak.1.max(link.forward.booked_bps));
        }
        // The second link of the southern path carries what the first does.
        let crossed: u64 = links.iter().take(2).map(|link| link.forward.carried_bytes).sum();
        if cut_after.is_none()
            && crossed as f64 >= size as f64 * CUT_AT
            && links.iter().all(|link| !link.forward.booked_bps.is_zero())
        {
            stage.lab(Order::Link(VICTIM.parse()?, Change { cut: Some(true), ..Change::default() })).await?;
            *cut_after = Some(started.elapsed());
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

impl Measured {
    fn describe(&self, unbooked: Duration, within: u64) -> String {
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
                "{VICTIM} was cut silently after {}; the longest stall was {}",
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
