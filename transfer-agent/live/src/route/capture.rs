//! Brings a route's UDP and ICMP packets to the agent, with no IP forwarding and no entry in any routing table.
//!
//! A rule copies each packet to a TUN device, and drops the original. On the way the kernel completes checksums, splits
//! what was left to segmentation offload, counts the hop, and sets "don't fragment".

use std::fs::File;

use spanlease_multipath::UNROUTED;
use tokio::io::unix::AsyncFd;
use tun_rs::{DeviceBuilder, SyncDevice};
use uuid::Uuid;

use crate::nft::{self, Direction, Tables};

/// Before fragments are put together, so that they travel as they are.
const PRIORITY: i32 = -450;
/// In packets. A host's burst at the LAN's rate has to fit.
const DEVICE_QUEUE: u32 = 8192;

/// The gateway's own UDP is left alone, since the agents' lanes are among it.
fn table(name: &str, direction: &Direction, device: &str) -> String {
    let (family, hosts) = (direction.family(), direction.expression());
    // The device has no neighbours, so any next hop that it can reach will do.
    let (icmp, next_hop) = if direction.is_ipv4() { ("icmp", "192.0.0.8") } else { ("ipv6-icmp", "ff02::1") };
    let hook = |hook| format!("type filter hook {hook} priority {PRIORITY}");
    let (prerouting, output) = (hook("prerouting"), hook("output"));
    let (both, injected) = (format!("meta l4proto {{ udp, {icmp} }}"), format!("meta mark {UNROUTED}"));
    format!(
        "table {family} {name} {{ flags owner; \
         chain carry {{ dup to {next_hop} device \"{device}\"; drop; }}; \
         chain behind {{ {prerouting}; {hosts} {both} goto carry; }}; \
         chain local {{ {output}; oifname \"{device}\" accept; {injected} {both} notrack accept; \
         {hosts} meta l4proto {icmp} goto carry; }}; }}"
    )
}

fn script(name: &str, directions: &[Direction], device: &str) -> String {
    Vec::from_iter(directions.iter().map(|direction| table(name, direction, device))).join("; ")
}

/// Dropping it removes both.
pub(super) struct Capture {
    pub(super) device: AsyncFd<SyncDevice>,
    pub(super) tables: Tables,
}

impl Capture {
    pub(super) async fn check(directions: &[Direction]) -> Result<(), String> {
        File::options()
            .read(true)
            .write(true)
            .open("/dev/net/tun")
            .map_err(|error| format!("/dev/net/tun: {error}"))?;
        nft::check(&script("spanlease_trial", directions, "lo")).await
    }

    #[allow(unsafe_code)]
    pub(super) async fn start(service: Uuid, directions: &[Direction]) -> Result<Self, String> {
        let open = || {
            let device = DeviceBuilder::new().name("spanlease%d").mtu(u16::MAX).build_sync()?;
            device.set_tx_queue_len(DEVICE_QUEUE)?;
            device.set_nonblocking(true)?;
            let name = device.name()?;
            // SAFETY: the device owns its descriptor, and keeps it until it is dropped.
            std::io::Result::Ok((name, unsafe { AsyncFd::register(device) }?))
        };
        let (name, device) = open().map_err(|error| format!("cannot make a TUN device: {error}"))?;
        let (table, first) = (nft::table_name(service), directions.first().ok_or("the ends share no address family")?);
        let tables = Tables::hold(&script(&table, directions, &name), &format!("{} {table}", first.family())).await?;
        Ok(Self { device, tables })
    }
}
