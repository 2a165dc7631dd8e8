//! `spanlease webhook`

use std::path::PathBuf;

use spanlease_api_types::{
    event::EventKind,
    webhook::{Delivery, NewWebhook, Webhook},
};
use spanlease_model::{Invalid, inert};
use uuid::Uuid;

use crate::{
    client::Client,
    output::{Output, table},
    render,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Have each event of your tasks posted to a URL
    Add {
        /// Where events are posted
        url: String,
        /// Where to write the secret that signs the calls
        #[arg(long, value_name = "FILE")]
        secret_file: PathBuf,
        /// Only these kinds, with commas between, such as late,at_risk; needs_attention is all that somebody should look at [default: all but rate_changed]
        #[arg(long, value_parser = event_kind, value_delimiter = ',', value_name = "KINDS")]
        events: Option<Vec<EventKind>>,
    },
    /// List webhooks
    List,
    /// Send a test
    Test {
        /// From `webhook list`
        id: Uuid,
    },
    /// Show a webhook's deliveries, newest first
    Log {
        /// From `webhook list`
        id: Uuid,
        /// How many to show
        #[arg(long, default_value_t = 50, value_name = "COUNT")]
        limit: usize,
    },
    /// Try a delivery again now
    Retry {
        /// From `webhook list`
        id: Uuid,
        /// From `webhook log`
        delivery: Uuid,
    },
    /// Remove a webhook and its log
    Remove {
        /// From `webhook list`
        id: Uuid,
    },
}

fn event_kind(text: &str) -> Result<EventKind, Invalid> {
    let kind = serde_json::from_value(text.into()).ok().filter(|kind| *kind != EventKind::Other);
    kind.ok_or_else(|| Invalid(format!("\"{}\" is no kind of event; `spanlease events` shows a task's", inert(text))))
}

fn row(webhook: &Webhook) -> [String; 5] {
    let events = webhook.events.iter().flatten().map(EventKind::to_string).reduce(|all, kind| format!("{all},{kind}"));
    let Webhook { id, url, pending, failed, .. } = webhook;
    [id.to_string(), url.clone(), events.unwrap_or("default".into()), pending.to_string(), failed.to_string()]
}

fn log(deliveries: &[Delivery]) -> String {
    let row = |it: &Delivery| {
        let last =
            it.attempts.last().and_then(|last| last.status.map(|status| status.to_string()).or(last.error.clone()));
        let [id, state, tries] = [it.id.to_string(), it.state.to_string(), it.attempts.len().to_string()];
        [id, render::time(it.created_at), it.r#type.clone(), state, tries, last.unwrap_or("-".into())]
    };
    table(["DELIVERY", "TIME", "TYPE", "STATE", "ATTEMPTS", "LAST ANSWER"], deliveries.iter().map(row))
}

pub(crate) async fn run(client: &Client, command: Command, output: Output) -> anyhow::Result<()> {
    let queued = |delivery: Delivery| output.result(&delivery, [delivery.id], || log(std::slice::from_ref(&delivery)));
    match command {
        Command::Add { url, secret_file, events } => {
            let file = client.secret_file(&secret_file)?;
            let mut webhook: Webhook = client.post("/webhooks", &NewWebhook { url, events }).await?;
            webhook.secret.take().into_iter().try_for_each(|secret| file.write(&format!("{}\n", secret.expose())))?;
            output.result(&webhook, [webhook.id], || {
                format!("webhook {} is added, with the secret in {}", webhook.id, secret_file.display())
            });
        }
        Command::List => {
            let webhooks: Vec<Webhook> = client.list("/webhooks", &[], usize::MAX).await?;
            let header = ["ID", "URL", "EVENTS", "PENDING", "FAILED"];
            output.result(&webhooks, webhooks.iter().map(|it| it.id), || table(header, webhooks.iter().map(row)));
        }
        Command::Test { id } => queued(client.post(&format!("/webhooks/{id}/test"), &()).await?),
        Command::Retry { id, delivery } => {
            queued(client.post(&format!("/webhooks/{id}/deliveries/{delivery}/retry"), &()).await?)
        }
        Command::Log { id, limit } => {
            let deliveries: Vec<Delivery> = client.list(&format!("/webhooks/{id}/deliveries"), &[], limit).await?;
            output.result(&deliveries, deliveries.iter().map(|it| it.id), || log(&deliveries));
        }
        Command::Remove { id } => {
            client.delete(&format!("/webhooks/{id}")).await?;
            output.note(format_args!("webhook {id} is removed"));
        }
    }
    Ok(())
}
