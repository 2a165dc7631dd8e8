//! `spanlease controller check`

mod caller;
mod rules;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use spanlease_model::{
    Invalid, context::is_private_channel, controller::check_secret, topology::Hop, units::parse_duration,
};
use url::Url;

use self::{
    caller::Caller,
    rules::{Finding, Verdict},
};
use crate::{
    exit::Exit,
    input::read_secret,
    output::{Output, table},
};

const MAX_LEAD_TIME: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where the controller takes its calls
    url: Url,
    /// The secret that signs them
    #[arg(long, value_name = "FILE")]
    secret_file: PathBuf,
    /// A link of the controller's, on which up to 2 Mbit/s is booked for a moment [default: one that it lists, or check:a:b]
    #[arg(long, value_name = "LINK:FROM:TO", value_parser = hop)]
    link: Option<Hop>,
    /// Where to take the callbacks of a controller that decides later; it must be able to reach this address
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// How long the controller usually needs for a change
    #[arg(long, value_parser = parse_duration, default_value = "0s", value_name = "DURATION")]
    lead_time: Duration,
    /// Trust only this certificate authority for the controller's HTTPS
    #[arg(long, value_name = "PEM")]
    ca: Option<PathBuf>,
    /// Permit plain HTTP off loopback
    #[arg(long)]
    allow_http: bool,
}

fn hop(text: &str) -> Result<Hop, Invalid> {
    match text.split(':').collect::<Vec<_>>()[..] {
        [link, from, to] => Ok(Hop { link: link.parse()?, from: from.parse()?, to: to.parse()? }),
        _ => Err(Invalid("write it like north:hq:aidc".into())),
    }
}

fn report(findings: &[Finding]) -> String {
    let row = |it: &Finding| [it.verdict.to_string(), it.rule.into(), it.detail.clone().unwrap_or_default()];
    let count = |verdict| findings.iter().filter(|it| it.verdict == verdict).count();
    let summary = match (count(Verdict::Failed), count(Verdict::Skipped)) {
        (0, 0) => format!("it keeps all {} rules", findings.len()),
        (failed, 0) => format!("it breaks {failed} of {} rules", findings.len()),
        (failed, skipped) => {
            format!("it breaks {failed} of {} rules, and {skipped} could not be tried", findings.len())
        }
    };
    format!("{}\n\n{summary}", table(["RESULT", "RULE", "WHAT HAPPENED"], findings.iter().map(row)))
}

/// `--quiet` prints the rules that are not known to be kept.
pub(crate) async fn run(args: Args, output: Output) -> anyhow::Result<Exit> {
    let secret = read_secret(&args.secret_file)?;
    check_secret(&secret)?;
    let flaws = [
        (!matches!(args.url.scheme(), "http" | "https"), "give an http or https URL"),
        (!is_private_channel(&args.url) && !args.allow_http, "plain HTTP off loopback needs --allow-http"),
        (args.lead_time > MAX_LEAD_TIME, "the lead time is at most 2m"),
        (args.listen.ip().is_unspecified(), "--listen needs the address at which the controller reaches this host"),
    ];
    flaws.into_iter().find(|(is_flawed, _)| *is_flawed).map_or(Ok(()), |(_, cause)| Err(Invalid(cause.into())))?;
    let authority = args.ca.as_deref().map(read_secret).transpose()?;
    let client = spanlease_broker::controller_client(args.url.as_str(), authority.as_ref().map(|it| it.expose()));
    let client = client.map_err(|error| Invalid(format!("--ca: {}", error.root_cause())))?;
    let caller = Caller::start((client, args.url), secret, args.listen, args.lead_time).await?;
    let findings = rules::check(&caller, args.link, args.lead_time).await;
    let mut unkept = findings.iter().filter(|it| it.verdict != Verdict::Passed).map(|it| it.rule).peekable();
    let exit = if unkept.peek().is_some() { Exit::Failed } else { Exit::Done };
    output.result(&findings, unkept, || report(&findings));
    Ok(exit)
}
