//! `spanlease demo`: one transfer from booking to verification, through a path failure, with every part a process of its own.

mod cluster;
mod dataset;
mod report;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use spanlease_api_types::{
    task::{Task, TaskKind},
    transfer::{Location, NewTransfer, Transfer},
};
use spanlease_lab::{Change, LabCommand, Status};
use spanlease_model::{
    Invalid, Rate,
    units::{format_duration, format_size, parse_size},
};

use self::{
    cluster::{BASE_RATE, Cluster, wait_for},
    report::Report,
};
use crate::{event_stream::EventStream, exit::Exit, output::Output, process, progress::Progress, render};

/// The link that is cut, and how much of the data has crossed by then.
const CUT_LINK: &str = "north";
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

async fn wait_for_end(
    client: &crate::client::Client,
    id: uuid::Uuid,
    mut progress: Progress,
) -> anyhow::Result<Transfer> {
    match progress.until(&mut EventStream::new(client, TaskKind::Transfer, id, true), |_| false).await? {
        Task::Transfer(transfer) => Ok(*transfer),
        other => anyhow::bail!("{id} is a {}", other.kind()),
    }
}

pub(crate) async fn run(args: Args, output: Output) -> anyhow::Result<Exit> {
    let mut stop = std::pin::pin!(process::stop_or_hang_up()?);
    let mut cluster = Cluster::new()?;
    let result = tokio::select! {
        result = run_transfer(&args, &mut cluster, output) => result,
        () = &mut stop => Ok(Exit::Cancelled),
    };
    if args.keep && matches!(result, Ok(exit) if exit != Exit::Cancelled) {
        cluster.lab(LabCommand::Link(CUT_LINK.parse()?, Change { cut: Some(false), ..Change::default() })).await?;
        output.warn(cluster.next_steps()?);
        stop.await;
    }
    cluster.shut_down().await;
    result
}

async fn run_transfer(args: &Args, cluster: &mut Cluster, output: Output) -> anyhow::Result<Exit> {
    let source = match &args.source {
        Some(dir) => {
            let unusable = |why: String| Invalid(format!("--source {}: {why}", dir.display()));
            let dir = dir.read_dir().and_then(|_| dir.canonicalize()).map_err(|error| unusable(error.to_string()))?;
            ensure!(
                !cluster.dir().starts_with(&dir),
                unusable("the demo's own files would be inside it; set TMPDIR to somewhere else".into())
            );
            dir
        }
        None => {
            output.note(format_args!(
                "generating {} of samples in {}",
                format_size(args.size),
                cluster.dir().display()
            ));
            let (dir, size) = (cluster.dir().join("samples"), args.size);
            tokio::task::spawn_blocking(move || dataset::generate(&dir, size).map(|()| dir))
                .await?
                .context("cannot write the samples")?
        }
    };
    output.note("starting the broker, the emulated WAN with its controller, and two agents");
    let client = cluster.set_up(&source).await?;
    output.note(cluster.portal().await?);

    let location =
        |endpoint: &str, path: &str| anyhow::Ok(Location { endpoint: endpoint.parse()?, path: path.parse()? });
    let (from, to) = (location("hq", "/")?, location("aidc", "/train")?);
    let mut request = NewTransfer { dry_run: true, ..NewTransfer::new(from, vec![to]) };
    let scan: Transfer = client.post("/transfers", &request).await?;
    let scan = wait_for_end(&client, scan.id, Progress::new(output, false)).await?;
    let size = scan
        .size_bytes
        .filter(|_| scan.quote.is_some())
        .with_context(|| format!("the scan failed:\n{}", render::transfer(&scan, None)))?;
    let unbooked = Duration::from_secs_f64(size as f64 / BASE_RATE.bytes_per_second());
    // On a slow or busy machine, the agents' self-tests may not allow that.
    let soonest = scan.quote.as_ref().and_then(|quote| (quote.earliest_finish? - scan.created_at).to_std().ok());
    let within = (unbooked.as_secs() / 2 + scan.files.found / 500).max(2 * soonest.unwrap_or_default().as_secs()) + 10;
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
        transfer = wait_for_end(&client, id, Progress::new(output, true)) => transfer?,
        Err(error) = watch_and_cut(cluster, size, started, &mut peaks, &mut cut_after) => return Err(error),
    };
    let took = started.elapsed();
    wait_for("the bandwidth to go back", async || {
        cluster.lab(LabCommand::Status).await.ok().filter(|status| status.allocations.is_empty())
    })
    .await?;
    let released_after = started.elapsed() - took;

    output.note("reading both trees again to compare them");
    let copy = cluster.dir().join("aidc-root/train");
    let (verified_files, differing) = tokio::task::spawn_blocking(move || dataset::compare(&source, &copy)).await?;
    let exit = match Exit::from(&transfer) {
        Exit::Done if !differing.is_empty() => Exit::Failed,
        exit => exit,
    };
    let report = Report {
        transfer,
        seconds: took.as_secs_f64(),
        peak_booked_bps: peaks,
        cut_after_seconds: cut_after.map(|after| after.as_secs_f64()),
        released_after_seconds: released_after.as_secs_f64(),
        verified_files,
        differing,
    };
    output.result(&report, [id], || report.describe(unbooked, within));
    Ok(exit)
}

/// Watches the lab's own counters, notes what the controller books, and cuts a link in mid-transfer.
async fn watch_and_cut(
    cluster: &Cluster,
    size: u64,
    started: Instant,
    peaks: &mut Vec<(String, Rate)>,
    cut_after: &mut Option<Duration>,
) -> anyhow::Result<std::convert::Infallible> {
    loop {
        let Status { links, .. } = cluster.lab(LabCommand::Status).await?;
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
            cluster.lab(LabCommand::Link(CUT_LINK.parse()?, Change { cut: Some(true), ..Change::default() })).await?;
            *cut_after = Some(started.elapsed());
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
