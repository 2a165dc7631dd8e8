//! `spanlease report`

use std::io::IsTerminal;

use spanlease_api_types::{task::Task, transfer::Place};
use spanlease_model::{
    EndpointRef, Invalid,
    files::{FileKind, FileResult, Outcome},
    inert,
};
use uuid::Uuid;

use super::tasks::Id;
use crate::{
    client::Client,
    output::{Output, Stream},
    render,
};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Csv,
    /// One JSON object on each line
    Jsonl,
    /// For `b3sum --check`, run in the destination directory
    #[value(alias = "checksums")]
    B3sum,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    id: Id,
    /// [default: csv, or with --json, jsonl]
    #[arg(long, value_enum, conflicts_with = "json")]
    format: Option<Format>,
    /// Which of several destinations to report on
    #[arg(long, value_name = "ENDPOINT")]
    destination: Option<EndpointRef>,
    /// Only the files that failed
    #[arg(long)]
    failed: bool,
}

const COLUMNS: [&str; 7] = ["path", "kind", "result", "size_bytes", "blake3", "reason", "saved_bytes"];

fn csv_line(fields: [&str; 7]) -> anyhow::Result<String> {
    let mut writer = csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
    writer.write_record(fields)?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// A spreadsheet takes some text for a formula, so that gets a prefix that leaves its meaning as it is.
fn cell(text: &[u8], prefix: &str) -> String {
    let text = inert(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("{prefix}{text}") } else { text }
}

fn csv_row(file: &FileResult) -> anyhow::Result<String> {
    let reason = cell(file.reason.as_deref().unwrap_or_default().as_bytes(), "'");
    let hash = cell(file.blake3.as_deref().unwrap_or_default().as_bytes(), "'");
    let [kind, result, size] = [file.kind.to_string(), file.result.to_string(), file.size_bytes.to_string()];
    csv_line([&cell(&file.path.bytes(), "./"), &kind, &result, &size, &hash, &reason, &file.saved_bytes.to_string()])
}

/// `None` for a name that b3sum cannot read back.
fn checksum_line(hash: &str, path: &str) -> Option<String> {
    if path.contains(char::REPLACEMENT_CHARACTER) || path.ends_with('\r') {
        return None;
    }
    Some(match path {
        "-" => format!("{hash}  ./-"),
        _ if path.contains(['\\', '\n']) => format!("\\{hash}  {}", path.replace('\\', "\\\\").replace('\n', "\\n")),
        _ => format!("{hash}  {path}"),
    })
}

/// The transfer's own id, or that of one of its destinations.
fn reported(task: &Task, wanted: Option<EndpointRef>) -> Result<Uuid, Invalid> {
    let Task::Transfer(transfer) = task else { return Ok(task.id()) };
    let (places, names) = (transfer.places(), || render::list(transfer.places().into_iter().map(Place::endpoint_ref)));
    let is_it = |place: &&Place, it: &EndpointRef| {
        place.endpoint == it.name
            && it.tenant.as_ref().unwrap_or(&transfer.tenant) == place.tenant.as_ref().unwrap_or(&transfer.tenant)
    };
    let index = match wanted {
        Some(it) => places
            .iter()
            .position(|place| is_it(place, &it))
            .ok_or_else(|| Invalid(format!("{it} is not among its destinations: {}", names())))?,
        None if places.len() > 1 => {
            return Err(Invalid(format!(
                "each destination has a report of its own; give --destination with one of {}",
                names()
            )));
        }
        None => 0,
    };
    Ok(transfer.destinations.get(index).map_or(transfer.id, |branch| branch.id))
}

pub(crate) async fn run(client: &Client, args: Args, output: Output) -> anyhow::Result<()> {
    let id = reported(&args.id.find(client).await?, args.destination)?;
    let format = args.format.unwrap_or(if output.json { Format::Jsonl } else { Format::Csv });
    let (mut out, on_terminal) = (Stream::new(), std::io::stdout().is_terminal());
    let (mut header, mut unread, mut unnamable) =
        ((format == Format::Csv).then(|| csv_line(COLUMNS)).transpose()?, 0, 0);
    let each = |file: FileResult| {
        out.text(header.take().unwrap_or_default())?;
        let is_there = file.kind == FileKind::File && matches!(file.result, Outcome::Copied | Outcome::Unchanged);
        let line = match (format, &file.blake3) {
            (Format::Csv, _) => return out.text(csv_row(&file)?),
            (Format::Jsonl, _) => Some(serde_json::to_string(&file)?),
            (Format::B3sum, _) if !is_there => None,
            (Format::B3sum, hash) => {
                let line = hash.as_ref().and_then(|hash| checksum_line(hash, &file.path.path));
                *(if hash.is_some() { &mut unnamable } else { &mut unread }) += u64::from(line.is_none());
                line
            }
        };
        line.map_or(Ok(()), |line| out.text(format_args!("{}\n", if on_terminal { inert(line) } else { line })))
    };
    client
        .each_file(
            &format!("/transfers/{id}/report"),
            &Vec::from_iter(args.failed.then(|| ("result", "failed".into()))),
            each,
        )
        .await?;
    out.text(header.unwrap_or_default())?;
    out.finish()?;
    if unread > 0 {
        output.warn(format_args!(
            "note: {unread} unchanged files were not read, and are left out; the report of `spanlease verify {id}` has them all"
        ));
    }
    if unnamable > 0 {
        output.warn(format_args!("note: {unnamable} files have names that b3sum cannot check, and are left out; the other formats have their hashes"));
    }
    Ok(())
}
