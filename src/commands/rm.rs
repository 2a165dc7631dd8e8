//! `spanlease rm`

use spanlease_api_types::{removal::NewRemoval, transfer::Location};
use spanlease_model::{files::Removal, inert, units::format_size};

use crate::{client::Client, confirm::Confirmation, exit::Exit, output::Output, parse, render::Fields};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// ENDPOINT:/PATH of a file, a link, or a directory with all that is in it
    #[arg(value_parser = parse::location)]
    path: Location,
    /// If more than this would be deleted, delete nothing [default: 1000]
    #[arg(long, value_name = "COUNT")]
    max_delete: Option<u64>,
    #[command(flatten)]
    confirmation: Confirmation,
}

fn text(request: &NewRemoval, removal: &Removal) -> String {
    let mut fields = Fields::default();
    fields.line(
        if removal.dry_run { "dry run" } else { "remove" },
        format_args!("{}:{}", request.endpoint, request.path),
    );
    fields.line("found", format_args!("{} files and directories, {}", removal.found, format_size(removal.size_bytes)));
    if removal.dry_run {
        removal.paths.iter().for_each(|path| fields.line("", path));
        let more = removal.found.saturating_sub(removal.paths.len() as u64);
        fields.maybe("", (more > 0).then(|| format!("and {more} more")));
    } else {
        fields.line("deleted", removal.deleted);
    }
    fields.maybe("notice", removal.freeing.then_some("it has been renamed away, and its space is still being freed"));
    removal.problems.iter().for_each(|it| fields.line("failed", format_args!("{}: {}", it.path, it.reason)));
    fields.text()
}

pub(crate) async fn run(client: &Client, args: Args, output: Output) -> anyhow::Result<Exit> {
    let Args { path: Location { endpoint, path }, max_delete, confirmation } = args;
    let mut request = NewRemoval { endpoint, path, max_delete, dry_run: confirmation.dry_run };
    if confirmation.asks() {
        let preview: Removal = client.post("/removals", &NewRemoval { dry_run: true, ..request.clone() }).await?;
        if !confirmation.ask(&text(&request, &preview), "Delete these for good?", output)? {
            return Ok(Exit::Cancelled);
        }
        request.max_delete = Some(preview.found);
    }
    let mut removal: Removal = client.post("/removals", &request).await?;
    while removal.remaining > 0 {
        output.note(format_args!("{} of {} deleted", removal.deleted, removal.found));
        // What has failed is found again.
        request.max_delete = Some(removal.remaining + removal.failed);
        let rest: Removal = client.post("/removals", &request).await?;
        anyhow::ensure!(rest.deleted > 0 || rest.remaining == 0, "{} are left, and no more can be deleted", rest.found);
        let Removal { found, size_bytes, paths, deleted, .. } = removal;
        removal = Removal { found, size_bytes, paths, deleted: deleted + rest.deleted, ..rest };
    }
    output.result(&removal, [inert(request.path.to_string())], || text(&request, &removal));
    if removal.failed == 0 {
        return Ok(Exit::Done);
    }
    output.echo(format_args!("partial: {} of {} could not be deleted", removal.failed, removal.found));
    Ok(Exit::Partial)
}
