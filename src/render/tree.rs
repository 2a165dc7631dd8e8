//! The destinations of a transfer that goes along trees.

use spanlease_api_types::transfer::{Branch, Transfer};
use spanlease_model::units::format_size;

use super::{Fields, place};
use crate::output::table_without;

impl Fields {
    pub(super) fn destinations(&mut self, transfer: &Transfer) {
        let row = |it: &Branch| {
            let size = it.size_bytes.filter(|_| !transfer.verify).map(format_size);
            let copied =
                |size| if transfer.dry_run { size } else { format!("{} of {size}", format_size(it.transferred_bytes)) };
            [
                place(&it.place),
                it.state.to_string(),
                size.map_or("-".into(), copied),
                it.files.copied.to_string(),
                it.files.unchanged.to_string(),
                it.files.failed.to_string(),
                it.id.to_string(),
            ]
        };
        if transfer.destinations.len() < 2 {
            return;
        }
        let (hidden, same) =
            if transfer.verify { (&["SIZE", "COPIED"][..], "IDENTICAL") } else { (&[][..], "UNCHANGED") };
        self.block(table_without(
            hidden,
            ["DESTINATION", "STATE", "SIZE", "COPIED", same, "FAILED", "ID"],
            transfer.destinations.iter().map(row),
        ));
        for it in &transfer.destinations {
            self.maybe("", it.notice.as_ref().map(|notice| format!("{}: {notice}", it.place.endpoint_ref())));
        }
    }
}
