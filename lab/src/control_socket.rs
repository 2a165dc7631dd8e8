//! Commands to a running lab. Over its Unix socket, each command and each answer is one line of JSON.

use std::{path::Path, sync::Arc, time::Instant};

use anyhow::{Context, anyhow};
use serde::{Deserialize, Serialize};
use spanlease_model::{Name, controller::Allocation};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
};
use uuid::Uuid;

use crate::{Behaviour, Change, Lab, LinkStatus};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LabCommand {
    Status,
    Link(Name, Change),
    Controller(Behaviour),
    /// Loses an allocation, as a restarted controller might.
    Forget(Uuid),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub controller_url: String,
    pub links: Vec<LinkStatus>,
    pub allocations: Vec<Allocation>,
}

impl Lab {
    /// Answers with the status after the command.
    pub fn execute(&self, command: &LabCommand) -> Result<Status, String> {
        let mut wan = self.wan.lock();
        match command {
            LabCommand::Status => {}
            LabCommand::Link(link, change) => wan.change(link, change, Instant::now())?,
            LabCommand::Controller(behaviour) => self.controller.set_behaviour(*behaviour),
            LabCommand::Forget(id) => wan.release(*id),
        }
        Ok(Status { controller_url: self.controller.url.clone(), links: wan.links(), allocations: wan.allocations() })
    }

    pub async fn serve(self, socket: &Path) -> anyhow::Result<()> {
        let _ = std::fs::remove_file(socket);
        let listener = UnixListener::bind(socket).with_context(|| format!("cannot listen on {}", socket.display()))?;
        let lab = Arc::new(self);
        loop {
            let (stream, lab) = (listener.accept().await?.0, lab.clone());
            tokio::spawn(async move {
                let (input, mut output) = stream.into_split();
                let mut lines = BufReader::new(input).lines();
                while let Ok(Some(line)) = lines.next_line().await {
                    let answer = serde_json::from_str(&line)
                        .map_err(|error| error.to_string())
                        .and_then(|command| lab.execute(&command));
                    if output.write_all(format!("{}\n", serde_json::json!(answer)).as_bytes()).await.is_err() {
                        break;
                    }
                }
            });
        }
    }
}

pub async fn send_command(socket: &Path, command: &LabCommand) -> anyhow::Result<Status> {
    let mut stream =
        UnixStream::connect(socket).await.with_context(|| format!("no lab is running at {}", socket.display()))?;
    stream.write_all(format!("{}\n", serde_json::json!(command)).as_bytes()).await?;
    let line = BufReader::new(stream).lines().next_line().await?.context("the lab hung up")?;
    serde_json::from_str::<Result<Status, String>>(&line)?.map_err(|cause| anyhow!(spanlease_model::Invalid(cause)))
}
