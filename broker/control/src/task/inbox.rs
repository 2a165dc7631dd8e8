//! Holds a guest's transfer to what the host of its inbox allows.

use spanlease_api_types::sharing::Permission;
use spanlease_model::{
    Time,
    problem::{Code, Failure},
};

use super::{End, Task};

impl End {
    pub fn check_deletion(&self, deletes: bool) -> Result<(), Failure> {
        let Some(host) = self.host.as_ref().filter(|_| deletes && self.allowed < Permission::Delete) else {
            return Ok(());
        };
        let cause =
            format!("{host} does not allow deletion in this inbox; it can, with `spanlease inbox set --allow delete`");
        Err(Failure::new(Code::Forbidden, cause))
    }
}

impl Task {
    /// Fails a mirror that may not delete. A verification only counts what it would delete.
    pub(super) fn watch_inbox(&mut self, now: Time) {
        let deletes = self.transfer().is_some_and(|spec| spec.options.delete && !spec.verify);
        if let Err(failure) = self.destination.check_deletion(deletes) {
            self.fail(failure, now);
        }
    }

    pub fn follow_inbox(&mut self, allowed: Permission, now: Time) {
        // Agents plan what to replace when they begin, so a transfer that has begun gains nothing, and stops if it loses.
        let (before, begun) = (self.destination.allowed, self.pairing.issued.is_some());
        self.destination.allowed = if begun { allowed.min(before) } else { allowed };
        self.watch_inbox(now);
        if begun && allowed < Permission::Replace && before >= Permission::Replace && !self.verifies() {
            let cause = "the inbox's host no longer allows replacing; run it again to add the files that are missing";
            self.fail(Failure::new(Code::Forbidden, cause), now);
        }
    }
}
