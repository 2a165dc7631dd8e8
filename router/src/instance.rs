//! The handles, marks and table numbers of one controller, which let several share a router.

/// The bits of the packet mark that are used: 4 for the instance and 8 for the link.
pub(crate) const MARK_MASK: u32 = 0x0fff_0000;
pub(crate) const INSTANCE_MASK: u32 = 0x0f00_0000;
/// Frames that are not IP, and the router's own packets. A flood must not cost it ARP or its routing sessions.
pub(crate) const OWN_CLASS: u16 = 2;
pub(crate) const UNBOOKED_CLASS: u16 = 3;
/// Class numbers below this are for traffic that has no allocation.
pub(crate) const FIRST_CLASS: u16 = 0x10;

/// The names and numbers by which a controller knows its own objects on a router.
#[derive(Clone, Copy)]
pub(crate) struct Instance(pub(crate) u8);

impl Instance {
    pub(crate) fn nft_table(self) -> String {
        format!("inet spanlease{}", self.0)
    }

    /// The root qdisc's handle, such as `5301:`.
    pub(crate) fn handle(self) -> String {
        format!("53{:02x}:", self.0)
    }

    pub(crate) fn class_id(self, class: u16) -> String {
        format!("{}{class:x}", self.handle())
    }

    pub(crate) fn class_of(self, id: &str) -> Option<u16> {
        u16::from_str_radix(id.strip_prefix(&self.handle())?, 16).ok()
    }

    pub(crate) fn rule_priority(self) -> u32 {
        5300 + u32::from(self.0)
    }

    pub(crate) fn mark(self, link_index: usize) -> u32 {
        u32::from(self.0) << 24 | (link_index as u32) << 16
    }

    pub(crate) fn routing_table(self, link_index: usize) -> u32 {
        self.rule_priority() * 1000 + link_index as u32
    }

    pub(crate) fn owns_table(self, table: u32) -> bool {
        table / 1000 == self.rule_priority()
    }
}
