//! `spanlease quote`

use spanlease_api_types::quote::{NewQuote, Offer};
use spanlease_model::{
    EndpointRef,
    units::{format_size, parse_size},
};

use super::copy::{Relays, Timing};
use crate::{
    client::Client,
    exit::Exit,
    output::Output,
    parse,
    render::{self, Fields},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The endpoint that would send
    source: EndpointRef,
    /// The endpoint that would receive, or up to 32
    #[arg(required = true, value_name = "DESTINATION")]
    destinations: Vec<EndpointRef>,
    #[command(flatten)]
    relays: Relays,
    /// The volume, such as 10TB
    #[arg(long, value_parser = parse_size)]
    size: u64,
    /// How many files that is [default: one for every 16 MB]
    #[arg(long, value_name = "COUNT")]
    file_count: Option<u64>,
    #[command(flatten)]
    timing: Timing,
    /// Also price a month of such runs, by a schedule's pattern; --by is then a time of day in its zone
    #[arg(long, value_name = "PATTERN", conflicts_with = "start")]
    cron: Option<String>,
    /// The IANA time zone of that pattern [default: UTC]
    #[arg(long, visible_alias = "tz", value_name = "ZONE", requires = "cron")]
    time_zone: Option<String>,
}

pub(crate) async fn run(
    client: &Client,
    Args { source, destinations, relays, size, file_count, timing, cron, time_zone }: Args,
    output: Output,
) -> anyhow::Result<Exit> {
    let Timing { within, by, start, max_rate } = timing;
    let request = NewQuote {
        source,
        destination: None,
        destinations,
        via: relays.via,
        size_bytes: size,
        file_count,
        start,
        deadline: by.as_ref().filter(|_| cron.is_none()).map(|by| by.at),
        within_s: within.map(parse::seconds),
        max_rate_bps: max_rate,
        by: by.clone().filter(|_| cron.is_some()).map(parse::Deadline::time_of_day),
        cron,
        time_zone,
    };
    let offer: Offer = client.post("/quotes", &request).await?;
    output.result(&offer, offer.quote.iter().filter_map(|quote| quote.price.as_ref()), || {
        let mut fields = Fields::default();
        fields.line(
            "quote",
            format!("{} from {} to {}", format_size(size), request.source, render::list(&request.destinations)),
        );
        if let Some(quote) = &offer.quote {
            fields.promise(quote, by.is_some() || within.is_some());
            fields.maybe("estimate", quote.earliest_finish.map(render::time));
            fields.profile(quote);
            fields.maybe("price", quote.price.as_ref());
            fields.monthly(offer.monthly.as_ref());
            fields.grounds(quote);
        }
        fields.refusal(offer.refusal.as_ref());
        fields.text()
    });
    Ok(offer.refusal.map_or(Exit::Done, |refusal| {
        output.echo(format_args!("refused: {}", refusal.detail));
        Exit::NoCapacity
    }))
}
