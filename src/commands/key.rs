//! `spanlease key`

use spanlease_model::access::SigningKey;

use crate::{
    client::Client,
    output::{Output, table},
    render,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the signing keys, with what depends on each
    List,
    /// Sign with a new key from now on; tokens, agents and tasks go on working
    Rotate,
    /// Stop honouring what the oldest key has signed
    Retire {
        /// From `key list`
        id: u32,
        /// Also if tokens or agents depend on it, which are then shut out
        #[arg(long)]
        force: bool,
    },
}

fn row(key: &SigningKey) -> [String; 5] {
    let role = if key.current { "signs" } else { "verifies" };
    [key.id.to_string(), render::time(key.created_at), role.into(), key.tokens.to_string(), key.agents.to_string()]
}

pub(crate) async fn run(client: &Client, command: Command, output: Output) -> anyhow::Result<()> {
    match command {
        Command::List => {
            let keys: Vec<SigningKey> = client.list("/signing-keys", &[], usize::MAX).await?;
            let header = ["KEY", "CREATED", "USE", "TOKENS", "AGENTS"];
            output.result(&keys, keys.iter().map(|key| key.id), || table(header, keys.iter().map(row)));
        }
        Command::Rotate => {
            let key: SigningKey = client.post("/signing-keys", &()).await?;
            output.result(&key, [key.id], || format!("key {} signs from now on", key.id));
        }
        Command::Retire { id, force } => {
            client.delete(&format!("/signing-keys/{id}?force={force}")).await?;
            output.note(format_args!("key {id} is retired"));
        }
    }
    Ok(())
}
