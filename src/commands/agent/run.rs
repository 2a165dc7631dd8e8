//! `spanlease agent run`

use std::{
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
    path::PathBuf,
    time::Duration,
};

use ipnet::IpNet;
use spanlease_agent::{BfdPeer, Config};
use spanlease_model::{
    Invalid, Name,
    allow_net::MAX_ALLOWED_NETS,
    notification::NotificationKey,
    options::MetadataKind,
    path_health,
    units::{parse_duration, parse_size},
};

use crate::{config, input::read_file, monitoring, process};

const LEAST_MEMORY: u64 = 256_000_000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Transport {
    /// RDMA on each path where it works and keeps up, TCP where UDP is dropped or QUIC is short of CPU time, and otherwise QUIC
    Auto,
    /// Only QUIC
    Quic,
    /// Only TCP, with TLS
    Tcp,
    /// Only RDMA; a path without it is not used
    Rdma,
}

#[derive(clap::Args)]
pub(crate) struct RunArgs {
    /// Where the agent keeps its key and enrolment
    #[arg(long)]
    dir: PathBuf,
    /// The invite to enrol with, needed only the first time
    #[arg(long, value_name = "FILE")]
    invite: Option<PathBuf>,
    /// The storage that transfers may use, as a directory or s3://BUCKET/PREFIX; nothing outside it is read or written
    #[arg(long, value_name = "PATH")]
    root: Option<PathBuf>,
    /// Refuse every write to the root
    #[arg(long)]
    read_only: bool,
    /// Let transfers set this on their files: owner, acls or xattrs; repeatable, and none by default
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    allow_metadata: Vec<MetadataKind>,
    /// How much of --dir the reports of ended transfers may take; the oldest make room [default: 10GB]
    #[arg(long, value_parser = parse_size, value_name = "SIZE")]
    max_reports: Option<u64>,
    /// Let forwards, shares and routes listen and connect within this prefix; repeatable, and none by default
    #[arg(long, value_parser = allowed_net, value_name = "CIDR")]
    allow_net: Vec<IpNet>,
    /// What carries the data
    #[arg(long, value_enum, default_value = "auto")]
    transport: Transport,
    /// How much memory the data in flight may take, over all tasks; at least 256MB [default: a quarter of the machine's or the cgroup's]
    #[arg(long, value_parser = memory, value_name = "SIZE")]
    memory: Option<u64>,
    /// Neither encrypt nor authenticate RDMA on this link, which does both itself; repeatable, and needed at both ends
    #[arg(long, value_name = "LINK")]
    rdma_plaintext: Vec<Name>,
    /// The UDP and TCP ports to listen on; each path with a controller takes one, and all others share the first
    #[arg(long, value_parser = ports, default_value = "4433-4532", value_name = "FIRST-LAST")]
    ports: RangeInclusive<u16>,
    /// The address that peers dial where a link has none [default: the one that reaches the broker]
    #[arg(long, value_name = "ADDR")]
    advertise: Option<IpAddr>,
    /// Use only this local address for lanes
    #[arg(long, value_name = "ADDR")]
    bind: Option<IpAddr>,
    /// Take routers' notifications on this UDP address
    #[arg(long, value_name = "ADDR:PORT", requires = "notify_key_file")]
    notify_listen: Option<SocketAddr>,
    /// The key that notifications are signed with
    #[arg(long, value_name = "FILE", requires = "notify_listen")]
    notify_key_file: Option<PathBuf>,
    /// Watch a link by BFD from a local address to its next-hop router; repeatable
    #[arg(long, value_parser = bfd_peer, value_name = "LINK=LOCAL,ROUTER")]
    bfd: Vec<BfdPeer>,
    /// The BFD interval, from 3ms to 10s; three missed packets mean down
    #[arg(long, value_parser = bfd_interval, default_value = "50ms", value_name = "DURATION")]
    bfd_interval: Duration,
    #[command(flatten)]
    monitoring: monitoring::Listen,
    #[command(flatten)]
    file: config::File,
}

fn ports(text: &str) -> Result<RangeInclusive<u16>, Invalid> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err(Invalid("write the ports as FIRST-LAST, between 1 and 65535".into())),
    }
}

fn memory(text: &str) -> Result<u64, Invalid> {
    let bytes = parse_size(text)?;
    if bytes < LEAST_MEMORY {
        Err(Invalid("an agent needs at least 256MB for data in flight".into()))
    } else {
        Ok(bytes)
    }
}

/// A quarter of what the process can have. The rest is for listings and the page cache.
fn default_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let own = sysinfo::Pid::from_u32(std::process::id());
    system.refresh_processes(sysinfo::ProcessesToUpdate::Some(&[own]), false);
    let limits = system.process(own).and_then(sysinfo::Process::cgroup_limits);
    (limits.map_or(system.total_memory(), |limits| limits.total_memory) / 4).max(LEAST_MEMORY)
}

/// One address stands for itself.
fn allowed_net(text: &str) -> Result<IpNet, Invalid> {
    let net = text.trim().parse::<IpAddr>().map(IpNet::from).or_else(|_| crate::parse::cidr(text))?;
    if net == net.trunc() { Ok(net) } else { Err(Invalid(format!("it has host bits set; write {}", net.trunc()))) }
}

fn bfd_peer(text: &str) -> Result<BfdPeer, Invalid> {
    let malformed = || {
        Invalid(
            "write it as LINK=LOCAL,ROUTER with two addresses of one family, such as north=192.0.2.2,192.0.2.1".into(),
        )
    };
    let (link, addresses) = text.split_once('=').ok_or_else(malformed)?;
    match addresses.split_once(',').map(|(local, peer)| (local.trim().parse::<IpAddr>(), peer.trim().parse::<IpAddr>()))
    {
        Some((Ok(local), Ok(peer))) if local.is_ipv4() == peer.is_ipv4() => {
            Ok(BfdPeer { link: link.parse()?, local, peer })
        }
        _ => Err(malformed()),
    }
}

fn bfd_interval(text: &str) -> Result<Duration, Invalid> {
    let allowed = Duration::from_millis(3)..=Duration::from_secs(10);
    Some(parse_duration(text)?)
        .filter(|interval| allowed.contains(interval))
        .ok_or_else(|| Invalid("the interval lies between 3ms and 10s".into()))
}

pub(crate) async fn run(args: RunArgs) -> anyhow::Result<()> {
    let transport = match args.transport {
        Transport::Auto => None,
        Transport::Quic => Some(path_health::Transport::Quic),
        Transport::Tcp => Some(path_health::Transport::Tcp),
        Transport::Rdma => Some(path_health::Transport::Rdma),
    };
    if matches!(args.transport, Transport::Quic | Transport::Tcp) && !args.rdma_plaintext.is_empty() {
        return Err(
            Invalid("--rdma-plaintext does nothing with --transport quic or tcp, which always encrypt".into()).into()
        );
    }
    if [args.advertise, args.bind].iter().flatten().any(|address| address.is_unspecified() || address.is_multicast()) {
        return Err(Invalid("--advertise and --bind each take one host's own address".into()).into());
    }
    if args.allow_net.len() > MAX_ALLOWED_NETS {
        return Err(Invalid(format!("an agent takes at most {MAX_ALLOWED_NETS} --allow-net prefixes")).into());
    }
    let key = args.notify_key_file.map(|path| read_file(&path, NotificationKey::parse)).transpose()?;
    let RunArgs { dir, invite, root, read_only, ports, advertise, bind, bfd, bfd_interval, .. } = args;
    let config = Config {
        dir,
        invite,
        root,
        read_only,
        allowed_metadata: args.allow_metadata,
        max_reports_bytes: args.max_reports.unwrap_or(spanlease_agent::DEFAULT_MAX_REPORTS_BYTES),
        allowed_nets: args.allow_net,
        ports,
        advertise,
        bind,
        notifications: args.notify_listen.zip(key),
        bfd,
        bfd_interval,
        transport,
        memory_bytes: args.memory.unwrap_or_else(default_memory),
        rdma_plaintext: args.rdma_plaintext,
        monitor: Default::default(),
    };
    let stop = process::become_service()?;
    crate::allocator::use_system();
    tokio::spawn(crate::allocator::keep_trimming());
    // Each task has threads of its own that touch little memory, and huge pages would round that up sixfold.
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    args.monitoring.start(monitoring::of_agent(config.monitor.clone())).await?;
    spanlease_agent::run(config, stop).await
}
