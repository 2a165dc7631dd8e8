//! `spanlease tenant`

use std::path::PathBuf;

use spanlease_model::{
    Name,
    directory::{NewTenant, Tenant, TenantCredential},
};

use crate::{
    client::Client,
    output::{Output, table},
    render,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create a tenant, and write its context file
    Create(Args),
    /// Write another context file for a tenant; earlier ones stay valid
    Context(Args),
    /// List tenants
    List,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    name: Name,
    /// Where to write the context [default: NAME.context]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub(crate) async fn run(client: &Client, command: Command, output: Output) -> anyhow::Result<()> {
    let (route, Args { name, out }) = match command {
        Command::Create(args) => ("/tenants".into(), args),
        Command::Context(args) => (format!("/tenants/{}/tokens", args.name), args),
        Command::List => {
            let tenants: Vec<Tenant> = client.list("/tenants", &[], usize::MAX).await?;
            let rows = tenants
                .iter()
                .map(|tenant| [tenant.name.to_string(), tenant.number.to_string(), render::time(tenant.created_at)]);
            output.result(&tenants, tenants.iter().map(|tenant| &tenant.name), || {
                table(["NAME", "NUMBER", "CREATED"], rows)
            });
            return Ok(());
        }
    };
    let out = out.unwrap_or_else(|| format!("{name}.context").into());
    let file = client.secret_file(&out)?;
    let TenantCredential { tenant, token } = client.post(&route, &NewTenant { name }).await?;
    file.write(&client.context.with_token(token).to_json())?;
    output.result(&tenant, [&tenant.name], || {
        format!("wrote the context of tenant {} to {}", tenant.name, out.display())
    });
    Ok(())
}
