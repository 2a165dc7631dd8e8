//! `spanlease oidc`

use std::path::PathBuf;

use spanlease_api_types::access::{NewOidcProvider, OidcProvider};

use crate::{client::Client, input::read_secret, output::Output, render::Fields};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Let users sign in through an OpenID Connect provider
    Set {
        /// Exactly as the provider's tokens have it
        #[arg(long, value_name = "URL")]
        issuer: String,
        /// The id under which the provider knows this broker
        #[arg(long, value_name = "ID")]
        client_id: String,
        /// A file with the client's secret, if it has one
        #[arg(long, value_name = "FILE")]
        client_secret_file: Option<PathBuf>,
        /// The authority to trust for the provider, in place of the system's
        #[arg(long, value_name = "PEM")]
        ca: Option<PathBuf>,
    },
    /// Show the provider, and the redirect URI to register with it
    Show,
    /// Turn sign-in by OIDC off
    Remove,
}

pub(crate) async fn run(client: &Client, command: Command, output: Output) -> anyhow::Result<()> {
    let provider: OidcProvider = match command {
        Command::Set { issuer, client_id, client_secret_file, ca } => {
            let client_secret = client_secret_file.as_deref().map(read_secret).transpose()?;
            let ca_pem = ca.as_deref().map(read_secret).transpose()?.map(|pem| pem.expose().into());
            client.put("/oidc", &NewOidcProvider { issuer, client_id, client_secret, ca_pem }).await?
        }
        Command::Show => client.get("/oidc").await?,
        Command::Remove => return client.delete("/oidc").await.map(|()| output.note("sign-in by OIDC is off")),
    };
    output.result(&provider, [&provider.issuer], || {
        let mut fields = Fields::default();
        fields.line("issuer", &provider.issuer);
        fields.line("client", &provider.client_id);
        fields.line("redirect", &provider.redirect_uri);
        fields.text()
    });
    Ok(())
}
