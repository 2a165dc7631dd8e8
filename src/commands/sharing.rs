//! `spanlease inbox` and `spanlease destinations`

use reqwest::Method;
use spanlease_api_types::{
    sharing::{Destinations, Inbox, InboxChange, NewInbox, Permission},
    transfer::{Location, Place},
};
use spanlease_model::{Invalid, Name};
use uuid::Uuid;

use crate::{
    client::Client,
    output::{Output, table},
    parse,
    render::{self, Fields},
};

#[derive(clap::Subcommand)]
pub(crate) enum InboxCommand {
    /// Let another tenant list and add files under a directory of yours
    Create {
        /// The directory, at an endpoint of yours
        #[arg(value_parser = parse::location, value_name = "ENDPOINT:/PATH")]
        place: Location,
        /// The other tenant
        #[arg(long, value_name = "TENANT")]
        guest: Name,
        /// What it may do there, to your own files too: add, replace, or delete; each includes those before it
        #[arg(long, default_value = "add", value_name = "PERMISSION")]
        allow: Permission,
    },
    /// Change what an inbox's guest may do; its transfers that count on more fail
    Set {
        /// From `inbox list`
        id: Uuid,
        /// One of add, replace and delete; each includes those before it
        #[arg(long, value_name = "PERMISSION")]
        allow: Permission,
    },
    /// List the inboxes that you host, and those that you may write to
    List,
    /// Remove an inbox, and cancel the guest's transfers to it; what has arrived stays
    Remove {
        /// From `inbox list`
        id: Uuid,
    },
}

#[derive(clap::Subcommand)]
pub(crate) enum DestinationsCommand {
    /// Show where your data may go
    Show,
    /// Limit where your data may go, or allow relays; what is left out stays
    #[command(group = clap::ArgGroup::new("limits").required(true).multiple(true))]
    Set {
        /// Only these sites, with commas between
        #[arg(long, value_delimiter = ',', group = "limits")]
        sites: Option<Vec<Name>>,
        /// Only these other tenants' inboxes, with commas between; with no value, none
        #[arg(long, num_args = 0..=1, value_delimiter = ',', group = "limits")]
        tenants: Option<Vec<Name>>,
        /// Let any of your transfers pass through these endpoints of yours, with commas between; with no value, none
        #[arg(long, num_args = 0..=1, value_delimiter = ',', group = "limits")]
        relays: Option<Vec<Name>>,
        /// Lift the limit on sites
        #[arg(long, conflicts_with = "sites", group = "limits")]
        any_site: bool,
        /// Lift the limit on tenants
        #[arg(long, conflicts_with = "tenants", group = "limits")]
        any_tenant: bool,
    },
}

fn inboxes_table(inboxes: &[Inbox]) -> String {
    let row = |it: &Inbox| {
        let place = Place { tenant: Some(it.host.clone()), endpoint: it.endpoint.clone(), path: it.path.clone() };
        [it.id.to_string(), render::place(&place), it.site.to_string(), it.guest.to_string(), it.allow.to_string()]
    };
    table(["ID", "INBOX", "SITE", "GUEST", "MAY"], inboxes.iter().map(row))
}

pub(crate) async fn inbox(client: &Client, command: InboxCommand, output: Output) -> anyhow::Result<()> {
    match command {
        InboxCommand::Create { place: Location { endpoint, path }, guest, allow } => {
            anyhow::ensure!(
                endpoint.tenant.is_none(),
                Invalid("name an endpoint of your own, without a tenant".into())
            );
            let inbox: Inbox =
                client.post("/inboxes", &NewInbox { endpoint: endpoint.name, path, guest, allow }).await?;
            output.result(&inbox, [inbox.id], || inboxes_table(std::slice::from_ref(&inbox)));
        }
        InboxCommand::Set { id, allow } => {
            let inbox: Inbox =
                client.exchange(Method::PATCH, &format!("/inboxes/{id}"), &InboxChange { allow }).await?;
            output.result(&inbox, [inbox.id], || inboxes_table(std::slice::from_ref(&inbox)));
        }
        InboxCommand::List => {
            let inboxes: Vec<Inbox> = client.list("/inboxes", &[], usize::MAX).await?;
            output.result(&inboxes, inboxes.iter().map(|inbox| inbox.id), || inboxes_table(&inboxes));
        }
        InboxCommand::Remove { id } => {
            client.delete(&format!("/inboxes/{id}")).await?;
            output.note(format_args!("inbox {id} is removed"));
        }
    }
    Ok(())
}

pub(crate) async fn destinations(client: &Client, command: DestinationsCommand, output: Output) -> anyhow::Result<()> {
    let limit: Destinations = match command {
        DestinationsCommand::Show => client.get("/destinations").await?,
        DestinationsCommand::Set { sites, tenants, relays, any_site, any_tenant } => {
            let change = |old: Destinations| Destinations {
                sites: sites.or(old.sites).filter(|_| !any_site),
                tenants: tenants.or(old.tenants).filter(|_| !any_tenant),
                relays: relays.unwrap_or(old.relays),
            };
            client.update("/destinations", change).await?
        }
    };
    output.result(&limit, limit.sites.iter().flatten(), || {
        let mut fields = Fields::default();
        for (label, names) in [("sites", &limit.sites), ("tenants", &limit.tenants)] {
            let listed = names.iter().flatten().map(Name::to_string).reduce(|all, name| format!("{all}, {name}"));
            fields.line(label, listed.as_deref().unwrap_or(if names.is_some() { "none" } else { "any" }));
        }
        fields.maybe("relays", (!limit.relays.is_empty()).then(|| render::list(&limit.relays)));
        fields.text()
    });
    Ok(())
}
