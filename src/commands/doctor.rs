//! `spanlease doctor`

use std::time::Duration;

use spanlease_api_types::checkup::{Checkup, Finding, NewCheckup, Verdict};
use spanlease_model::{EndpointRef, inert};

use crate::{client::Client, exit::Exit, output::Output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An endpoint; an operator writes TENANT/ENDPOINT
    source: EndpointRef,
    /// Another endpoint of the same tenant
    destination: EndpointRef,
}

fn describe(finding: &Finding) -> String {
    let verdict = match finding.verdict {
        Verdict::Ok => "ok",
        Verdict::Warning => "WARNING",
        Verdict::Failed => "FAILED",
    };
    let fix = finding.fix.as_ref().map(|fix| format!("\n{:9}fix: {}", "", inert(fix))).unwrap_or_default();
    format!("{verdict:9}{}: {}{fix}", inert(&finding.subject), inert(&finding.detail))
}

pub(crate) async fn run(client: &Client, Args { source, destination }: Args, output: Output) -> anyhow::Result<Exit> {
    let mut checkup: Checkup = client.post("/checkups", &NewCheckup { source, destination }).await?;
    output.note("probing every path for a few seconds");
    while !checkup.done {
        tokio::time::sleep(Duration::from_millis(250)).await;
        checkup = client.get(&format!("/checkups/{}", checkup.id)).await?;
    }
    anyhow::ensure!(!checkup.findings.is_empty(), "the agents could not finish the checkup; see their logs");
    output.result(&checkup, [checkup.id], || checkup.findings.iter().map(describe).collect::<Vec<_>>().join("\n"));
    Ok(if checkup.findings.iter().any(|finding| finding.verdict == Verdict::Failed) {
        Exit::Failed
    } else {
        Exit::Done
    })
}
