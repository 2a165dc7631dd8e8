//! `spanlease key`

use spanlease_api_types::access::{KeyDependent, SigningKey};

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
    /// Stop honouring what the oldest key has signed; it names who is cut off, and needs --force if anybody is
    Retire {
        /// From `key list`
        id: u32,
        /// Also if tokens, agents or sessions depend on it, which are then shut out
        #[arg(long)]
        force: bool,
    },
}

fn row(key: &SigningKey) -> [String; 6] {
    let role = if key.current { "signs" } else { "verifies" };
    let [tokens, agents, sessions] = [key.tokens, key.agents, key.sessions].map(|count| count.to_string());
    [key.id.to_string(), render::time(key.created_at), role.into(), tokens, agents, sessions]
}

fn dependents(key: &SigningKey) -> String {
    let row = |it: &KeyDependent| {
        let account = it.tenant.as_ref().map_or("(operators)".into(), ToString::to_string);
        [account, format!("{:?}", it.kind).to_lowercase(), it.name.clone(), it.count.to_string()]
    };
    let listed = table(["ACCOUNT", "KIND", "NAME", "COUNT"], key.dependents.iter().map(row));
    let text = format!("these depend on key {}:\n{listed}", key.id);
    match (key.tokens + key.agents + key.sessions).saturating_sub(key.dependents.iter().map(|it| it.count).sum()) {
        0 => text,
        more => format!("{text}\nand {more} more"),
    }
}

pub(crate) async fn run(client: &Client, command: Command, output: Output) -> anyhow::Result<()> {
    match command {
        Command::List => {
            let keys: Vec<SigningKey> = client.list("/signing-keys", &[], usize::MAX).await?;
            let header = ["KEY", "CREATED", "USE", "TOKENS", "AGENTS", "SESSIONS"];
            output.result(&keys, keys.iter().map(|key| key.id), || table(header, keys.iter().map(row)));
        }
        Command::Rotate => {
            let key: SigningKey = client.post("/signing-keys", &()).await?;
            output.result(&key, [key.id], || format!("key {} signs from now on", key.id));
        }
        Command::Retire { id, force } => {
            let keys: Vec<SigningKey> = client.list("/signing-keys", &[], usize::MAX).await?;
            if let Some(key) = keys.iter().find(|key| key.id == id && !key.dependents.is_empty()) {
                output.note(dependents(key));
            }
            client.delete(&format!("/signing-keys/{id}?force={force}")).await?;
            output.note(format_args!("key {id} is retired"));
        }
    }
    Ok(())
}
