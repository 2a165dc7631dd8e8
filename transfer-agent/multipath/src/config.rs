//! What an agent's operator has chosen for all of its sessions.

use spanlease_model::path_health::Transport;

use crate::{cores::Cores, crowd::Crowd, listeners::Listeners, memory::MemoryBudget, rdma::Rdma};

#[derive(Clone)]
pub struct SessionConfig {
    /// The only one to carry data. Without it, each path gets the one that does best.
    pub transport: Option<Transport>,
    pub rdma: Rdma,
    pub memory: MemoryBudget,
    pub listeners: Listeners,
    pub cores: Cores,
    pub crowd: Crowd,
    /// The most that one end holds at once. Any more that the peer opens are closed unread.
    pub max_channels: usize,
}

impl Default for SessionConfig {
    fn default() -> Self {
        Self {
            transport: None,
            rdma: Rdma::default(),
            memory: MemoryBudget::new(1 << 30),
            listeners: Listeners::default(),
            cores: Cores::new(1),
            crowd: Crowd::default(),
            max_channels: 4096,
        }
    }
}
