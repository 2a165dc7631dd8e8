//! `spanlease ls`

use spanlease_api_types::transfer::Location;
use spanlease_model::{
    files::{FileEntry, FileKind, FilePath},
    inert,
    problem::{Code, Failure},
};

use crate::{
    client::Client,
    exit::Exit,
    output::{Output, Stream},
    parse, render,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// ENDPOINT:/PATH of a directory or a file
    #[arg(value_parser = parse::location)]
    location: Location,
    /// List all that is below it too
    #[arg(short = 'R', long)]
    recursive: bool,
}

fn line(entry: &FileEntry, output: Output) -> String {
    let name = inert(entry.name.bytes());
    let (size, mark) = match entry.kind {
        _ if output.quiet => return name,
        FileKind::File => (entry.size_bytes.to_string(), ""),
        FileKind::Directory => ("-".into(), "/"),
        FileKind::Symlink => ("-".into(), "@"),
        FileKind::Other => ("-".into(), "?"),
    };
    format!("{size:>15}  {:<26}  {name}{mark}", entry.modified_at.map_or("-".into(), render::time))
}

/// With `--json` it prints one array, however many pages there are.
pub(crate) async fn run(client: &Client, args: Args, output: Output) -> anyhow::Result<Exit> {
    let Location { endpoint, path: top } = args.location;
    let (mut out, mut listed, mut exit) = (Stream::new(), 0, Exit::Done);
    let mut directories = vec![String::new()];
    while let Some(directory) = directories.pop() {
        let query = [("endpoint", endpoint.to_string()), ("path", format!("{top}/{directory}"))];
        let mut below = Vec::new();
        let each = |mut entry: FileEntry| {
            entry.name = FilePath::new(&[directory.as_bytes(), &entry.name.bytes()].concat());
            if args.recursive && entry.kind == FileKind::Directory {
                below.push(entry.name.clone());
            }
            listed += 1;
            match output.json {
                true => {
                    out.text(format_args!("{}\n  {}", if listed == 1 { "[" } else { "," }, serde_json::json!(entry)))
                }
                false => out.text(format_args!("{}\n", line(&entry, output))),
            }
        };
        let mut troubles = Vec::new();
        match client.each_file("/files", &query, each).await {
            Err(error) if directory.is_empty() => return Err(error),
            // It has gone since, or an object store still lists a prefix that has been emptied.
            Err(error) if error.downcast_ref::<Failure>().is_some_and(|it| it.code == Code::NotFound) => {}
            listed => troubles.extend(listed.err().map(|error| error.to_string())),
        }
        for name in below.into_iter().rev() {
            match name.path_base64 {
                Some(_) => troubles.push(format!("{} is not UTF-8, and cannot be asked for", inert(name.bytes()))),
                None => directories.push(name.path + "/"),
            }
        }
        for trouble in troubles {
            output.warn(format_args!("error: {trouble}"));
            exit = Exit::Partial;
        }
    }
    if output.json {
        out.text(if listed == 0 { "[]\n" } else { "\n]\n" })?;
    }
    out.finish()?;
    Ok(exit)
}
