//! `spanlease controller linux`

#[derive(clap::Args)]
pub(crate) struct Args {}

pub(crate) async fn run(_: Args) -> anyhow::Result<()> {
    anyhow::bail!("not built yet")
}
