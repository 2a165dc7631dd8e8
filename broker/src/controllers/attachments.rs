//! What a controller's attachments must be, whatever its driver.

use std::collections::BTreeSet;

use spanlease_model::{controller::AttachmentPoint, problem::Failure};

const MAX_ATTACHMENTS: usize = 2000;
const MAX_ID: usize = 255;

pub(super) fn check(attachments: &[AttachmentPoint]) -> Result<(), Failure> {
    if !(2..=MAX_ATTACHMENTS).contains(&attachments.len()) {
        let cause = format!("give 2 to {MAX_ATTACHMENTS} attachments, one for each end of each link");
        return Err(Failure::invalid("attachments", cause));
    }
    let mut ends = BTreeSet::new();
    for (index, point) in attachments.iter().enumerate() {
        let invalid = |cause: &str| {
            let cause = format!("link {} at site {}: {cause}", point.link, point.site);
            Err(Failure::invalid(format!("attachments[{index}]"), cause))
        };
        let is_id = |id: &String| (1..=MAX_ID).contains(&id.len()) && !id.contains(char::is_control);
        if !is_id(&point.node) || !point.port.iter().all(is_id) {
            return invalid(&format!("a node or port is 1 to {MAX_ID} bytes of printable text"));
        }
        if !ends.insert((&point.link, &point.site)) {
            return invalid("it is attached twice");
        }
        if attachments.iter().filter(|other| other.link == point.link).count() != 2 {
            return invalid("a link is attached at exactly two sites");
        }
    }
    Ok(())
}
