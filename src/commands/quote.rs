//! `spanlease quote`

use spanlease_api_types::quote::{NewQuote, Offer};
use spanlease_model::{
    EndpointRef,
    units::{format_size, parse_size},
};

use super::copy::Promise;
use crate::{
    client::Client,
    exit::Exit,
    output::Output,
    render::{self, Sheet},
    when,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The endpoint that would send
    source: EndpointRef,
    /// The endpoint that would receive
    destination: EndpointRef,
    /// The volume, such as 10TB
    #[arg(long, value_parser = parse_size)]
    size: u64,
    #[command(flatten)]
    promise: Promise,
}

pub(crate) async fn run(
    client: &Client,
    Args { source, destination, size, promise }: Args,
    output: Output,
) -> anyhow::Result<Exit> {
    let Promise { within, by, start, max_rate } = promise;
    let request = NewQuote {
        source,
        destination,
        size_bytes: size,
        start,
        deadline: by,
        within_s: within.map(when::seconds),
        max_rate_bps: max_rate,
    };
    let offer: Offer = client.post("/quotes", &request).await?;
    output.result(&offer, offer.quote.iter().filter_map(|quote| quote.price.as_ref()), || {
        let mut sheet = Sheet::default();
        sheet.line("quote", format!("{} from {} to {}", format_size(size), request.source, request.destination));
        if let Some(quote) = &offer.quote {
            sheet.promise(quote, by.is_some() || within.is_some());
            sheet.maybe("estimate", quote.earliest_finish.map(render::time));
            sheet.profile(quote);
            sheet.maybe("price", quote.price.as_ref());
            quote.assumptions.iter().for_each(|assumption| sheet.line("note", assumption));
        }
        sheet.refusal(offer.refusal.as_ref());
        sheet.text()
    });
    Ok(offer.refusal.map_or(Exit::Done, |refusal| {
        output.echo(format_args!("refused: {}", refusal.detail));
        Exit::NoCapacity
    }))
}
