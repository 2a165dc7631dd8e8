//! A copy's options, as the flags that would ask for them.

use std::time::Duration;

use spanlease_model::{
    filter::Filter,
    options::{AutoOrOff, Compare, CopyOptions, Links, Overwrite},
    units::format_duration,
};

use super::Fields;

fn flags(options: &CopyOptions) -> Vec<String> {
    let filters = options.filters.iter().map(|filter| match filter {
        Filter::Include(glob) => format!("--include '{glob}'"),
        Filter::Exclude(glob) => format!("--exclude '{glob}'"),
    });
    let switches = [
        ("--compare existence", options.compare == Compare::Existence),
        ("--compare size", options.compare == Compare::Size),
        ("--checksum", options.compare == Compare::Checksum),
        ("--no-clobber", options.overwrite == Overwrite::Never),
        ("--update", options.overwrite == Overwrite::UnlessNewer),
        ("--links outside", options.links == Links::Outside),
        ("--links follow", options.links == Links::Follow),
        ("--delete", options.delete),
        ("--allow-empty-source", options.allow_empty_source),
        ("--atomic", options.atomic),
        ("--replace", options.replace),
        ("--owner", options.owner),
        ("--acls", options.acls),
        ("--xattrs", options.xattrs),
        ("--compress off", options.compress == AutoOrOff::Off),
        ("--delta off", options.delta == AutoOrOff::Off),
    ];
    let values = [
        options.files_from.as_ref().map(|path| format!("--source-list {path}")),
        options.min_age_s.map(|age| format!("--min-age '{}'", format_duration(Duration::from_secs(age)))),
        options.max_delete.map(|count| format!("--max-delete {count}")),
        options.keep.map(|count| format!("--keep {count}")),
        options.latest.as_ref().map(|name| format!("--latest={name}")),
        options.chmod.as_ref().map(|modes| format!("--chmod {modes}")),
        options.chown.as_ref().map(|owner| format!("--chown {owner}")),
        options.base.as_ref().map(|path| format!("--base {path}")),
        options.source_base.as_ref().map(|path| format!("--source-base {path}")),
    ];
    let markers = options.markers.iter().map(|glob| format!("--marker '{glob}'"));
    let switches = switches.into_iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag.to_owned());
    filters.chain(switches).chain(values.into_iter().flatten()).chain(markers).collect()
}

impl Fields {
    pub(super) fn options(&mut self, options: Option<&CopyOptions>, has_file_list: bool) {
        let mut flags = options.map(flags).unwrap_or_default();
        flags.extend(has_file_list.then(|| "(with a list of files)".into()));
        self.maybe("options", (!flags.is_empty()).then(|| flags.join(" ")));
    }
}
