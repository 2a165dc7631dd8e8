//! `spanlease token`

use std::{path::PathBuf, time::Duration};

use spanlease_api_types::access::{IssuedToken, NewToken, Role, Scope, Token};
use spanlease_model::{Name, units::parse_duration};
use uuid::Uuid;

use super::user::Account;
use crate::{
    client::Client,
    output::{Output, table},
    parse, render,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create an API token, and write a context file with it
    Create {
        /// What to call it in lists and in the audit log
        name: Name,
        /// viewer, member or admin [default: your own]
        #[arg(long)]
        role: Option<Role>,
        /// Only these, with commas between: transfers, reservations, endpoints, usage, access, network
        #[arg(long, visible_alias = "scope", value_delimiter = ',')]
        scopes: Option<Vec<Scope>>,
        /// How long it lasts [default: 90d]
        #[arg(long = "for", value_parser = parse_duration, value_name = "DURATION")]
        duration: Option<Duration>,
        /// Where to write the context [default: NAME.context]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// List API tokens
    List(Account),
    /// Revoke an API token, and all that were made with it
    Revoke {
        /// From `token list`
        id: Uuid,
    },
}

fn row(token: &Token) -> [String; 7] {
    let scopes = token.scopes.iter().flatten().map(Scope::to_string).reduce(|all, scope| format!("{all},{scope}"));
    [
        token.id.to_string(),
        format!("{}{}", token.name, if token.current { " (in use here)" } else { "" }),
        token.role.to_string(),
        scopes.unwrap_or("all".into()),
        token.user.clone().unwrap_or("-".into()),
        token.expires_at.map_or("never".into(), render::time),
        token.last_used_at.map_or("never".into(), render::time),
    ]
}

pub(crate) async fn run(client: &Client, command: Command, output: Output) -> anyhow::Result<()> {
    match command {
        Command::Create { name, role, scopes, duration, out } => {
            let out = out.unwrap_or_else(|| format!("{name}.context").into());
            let file = client.secret_file(&out)?;
            let request = NewToken { name, role, scopes, expires_in_s: duration.map(parse::seconds) };
            let IssuedToken { about, token, .. } = client.post("/tokens", &request).await?;
            file.write(&client.context.with_token(token).to_json())?;
            let until = about.expires_at.map(render::time).unwrap_or_default();
            output.result(&about, [about.id], || {
                format!("wrote token {} to {}; it lasts until {until}", about.name, out.display())
            });
        }
        Command::List(account) => {
            let tokens: Vec<Token> = client.list("/tokens", &account.filter(), usize::MAX).await?;
            let header = ["ID", "NAME", "ROLE", "SCOPES", "USER", "EXPIRES", "LAST USED"];
            output.result(&tokens, tokens.iter().map(|token| token.id), || table(header, tokens.iter().map(row)));
        }
        Command::Revoke { id } => {
            client.delete(&format!("/tokens/{id}")).await?;
            output.note(format_args!("token {id} is revoked"));
        }
    }
    Ok(())
}
