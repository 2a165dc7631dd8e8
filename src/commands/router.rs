//! `spanlease controller linux`

use std::path::{Path, PathBuf};

use spanlease_model::{Invalid, Secret, controller::check_secret, notification::NotificationKey};
use spanlease_router::{Config, Credentials, LinkEnd};

use crate::{
    input::read_file,
    output::{print, table},
    process,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The TOML file that says which link is on which device of which router
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Check the file and the routers, list the links, and change nothing
    #[arg(long)]
    check: bool,
    /// Remove this controller's qdiscs, routes and rules from its routers, and exit
    #[arg(long, conflicts_with = "check")]
    clean: bool,
    #[arg(from_global)]
    json: bool,
}

fn secret(file: &[u8]) -> Result<Secret, Invalid> {
    let secret = Secret::new(String::from_utf8_lossy(file).trim_start_matches('\u{feff}').trim());
    check_secret(&secret).map(|()| secret)
}

fn credentials(config: &Config) -> Result<Credentials, Invalid> {
    let agents = config.agents.iter().map(|it| Ok((it.clone(), read_file(&it.key_file, NotificationKey::parse)?)));
    Ok(Credentials {
        secret: read_file(&config.secret_file, secret)?,
        tls: config.tls.as_ref().map(|files| crate::tls::from_files(&files.cert_file, &files.key_file)).transpose()?,
        agents: agents.collect::<Result<_, Invalid>>()?,
    })
}

fn row(end: &LinkEnd) -> [String; 6] {
    [
        end.site.to_string(),
        end.link.to_string(),
        end.device.clone(),
        end.next_hops.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "),
        end.capacity_bps.to_string(),
        if end.up { "up" } else { "down" }.into(),
    ]
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let config = read_file(&args.config, |file| Config::parse(file, args.config.parent().unwrap_or(Path::new(""))))?;
    if args.clean {
        return spanlease_router::clean(&config).await;
    }
    let credentials = credentials(&config)?;
    if !args.check {
        return spanlease_router::serve(config, credentials, process::become_service()?).await;
    }
    let ends = spanlease_router::check(&config).await?;
    print(if args.json {
        serde_json::to_string_pretty(&ends)?
    } else {
        table(["SITE", "LINK", "DEVICE", "NEXT HOPS", "CAPACITY", "STATE"], ends.iter().map(row))
    });
    Ok(())
}
