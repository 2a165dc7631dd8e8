//! `spanlease server --discard-secrets`

use spanlease_broker::{KeyFile, discard_secrets};
use spanlease_model::{Invalid, inert};
use spanlease_store::{ConnectOptions, secrets::Discarded};

use crate::output::print;

pub(super) async fn run(database: ConnectOptions, key: &KeyFile, confirmed: bool) -> anyhow::Result<()> {
    let Discarded { controllers, oidc, webhooks } = discard_secrets(database, key, confirmed).await?;
    print("Tasks, tenants, users, tokens and agents stay. The next start adds a signing key.");
    print("Answers to requests with an Idempotency-Key are forgotten.");
    for name in controllers {
        print(format_args!("controller {name}: register it again; it is not called until then"));
    }
    if let Some((issuer, client)) = oidc {
        print(inert(format!("OIDC provider {issuer}, client {client}: set it again; it is off until then")));
    }
    for (tenant, count) in webhooks {
        print(format_args!("webhooks of tenant {tenant} ({count}): the tenant must add them again"));
    }
    if !confirmed {
        return Err(Invalid("nothing has been changed; add --yes to discard the secrets for good".into()).into());
    }
    print("The secrets are discarded. Start one broker, and give its key to the others.");
    Ok(())
}
