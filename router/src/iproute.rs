//! Devices and queues, as iproute2 reports them.

use serde::Deserialize;

use crate::config::SafeName;

pub(crate) const IP_JSON: &str = "ip -json -batch -";
pub(crate) const TC_JSON: &str = "tc -json -stats -batch -";
pub(crate) const SHOW_DEVICES: &str = "link show\n";
pub(crate) const SHOW_QDISCS: &str = "qdisc show\n";

#[derive(Deserialize)]
pub(crate) struct Device {
    ifname: String,
    flags: Vec<String>,
    #[serde(default)]
    link_type: String,
}

impl Device {
    fn has(&self, flag: &str) -> bool {
        self.flags.iter().any(|it| it == flag)
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.has("UP")
    }

    pub(crate) fn is_ethernet(&self) -> bool {
        self.link_type == "ether"
    }
}

#[derive(Deserialize)]
pub(crate) struct Devices(Vec<Device>);

impl Devices {
    pub(crate) fn get(&self, name: &SafeName) -> Option<&Device> {
        self.0.iter().find(|device| device.ifname == name.as_str())
    }

    pub(crate) fn has_carrier(&self, name: &SafeName) -> bool {
        self.get(name).is_some_and(|device| device.is_enabled() && device.has("LOWER_UP"))
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Qdisc {
    pub(crate) kind: String,
    pub(crate) dev: String,
    pub(crate) handle: String,
    pub(crate) root: bool,
    pub(crate) parent: String,
    /// Sent so far, as are `packets`.
    pub(crate) bytes: u64,
    pub(crate) packets: u64,
    pub(crate) drops: u32,
    /// The bytes that are waiting.
    pub(crate) backlog: u64,
}
