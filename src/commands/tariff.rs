//! `spanlease tariff`

use rust_decimal::Decimal;
use spanlease_api_types::tariff::{Prices, Tariff};
use spanlease_model::Name;

use crate::{
    client::Client,
    output::{Output, table},
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create a tariff or replace its prices; the one named `default` applies to tenants that have no other
    Set {
        /// The tariff; `default` applies to tenants that are given no other
        name: Name,
        /// Three letters, such as EUR
        #[arg(long)]
        currency: String,
        /// For each TB of a transfer
        #[arg(long, value_parser = crate::parse::price, default_value = "0", value_name = "PRICE")]
        per_tb: Decimal,
        /// For each Gbit/s that a transfer must average to meet its deadline
        #[arg(long, value_parser = crate::parse::price, default_value = "0", value_name = "PRICE")]
        per_deadline_gbps: Decimal,
        /// For each guaranteed Gbit/s of a reservation, for each hour, pair and protecting path
        #[arg(long, value_parser = crate::parse::price, default_value = "0", value_name = "PRICE")]
        per_gbps_hour: Decimal,
    },
    /// List tariffs; a tenant sees its own
    List,
    /// Remove a tariff that no tenant names
    Remove {
        /// The tariff
        name: Name,
    },
}

fn prices(tariffs: &[Tariff]) -> String {
    let row = |Tariff { name, prices }: &Tariff| {
        let [volume, urgency, hour] =
            [prices.per_tb, prices.per_deadline_gbps, prices.per_gbps_hour].map(|it| it.to_string());
        [name.to_string(), prices.currency.clone(), volume, urgency, hour]
    };
    table(["NAME", "CURRENCY", "PER TB", "PER DEADLINE GBIT/S", "PER GBIT/S AND HOUR"], tariffs.iter().map(row))
}

pub(crate) async fn run(client: &Client, command: Command, output: Output) -> anyhow::Result<()> {
    match command {
        Command::Set { name, currency, per_tb, per_deadline_gbps, per_gbps_hour } => {
            let request = Prices { currency: currency.to_ascii_uppercase(), per_tb, per_deadline_gbps, per_gbps_hour };
            let tariff: Tariff = client.put(&format!("/tariffs/{name}"), &request).await?;
            output.result(&tariff, [&name], || prices(std::slice::from_ref(&tariff)));
        }
        Command::List => {
            let tariffs: Vec<Tariff> = client.list("/tariffs", &[], usize::MAX).await?;
            output.result(&tariffs, tariffs.iter().map(|tariff| &tariff.name), || prices(&tariffs));
        }
        Command::Remove { name } => {
            client.delete(&format!("/tariffs/{name}")).await?;
            output.result(&serde_json::json!({ "name": name }), [&name], || format!("tariff {name} is removed"));
        }
    }
    Ok(())
}
