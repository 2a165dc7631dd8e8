//! Runs `ip`, `tc` and `nft` on a router.
//!
//! Arguments are constants, so a prefix such as ssh may hand them to a shell. All that varies goes to standard input.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;
use spanlease_model::inert;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
    time::timeout,
};

use crate::config::Router;

const TIMEOUT: Duration = Duration::from_secs(4);
const MAX_STDERR: usize = 500;

fn spawn(router: &Router, tool: &'static str, stderr: Stdio) -> anyhow::Result<(Child, ChildStdin)> {
    let mut words = router.prefix.iter().map(String::as_str).chain(tool.split(' '));
    let program = words.next().unwrap_or(tool);
    let mut command = Command::new(program);
    command.args(words).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr).kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("cannot run {}", inert(program)))?;
    let stdin = child.stdin.take().context("the command has no input")?;
    Ok((child, stdin))
}

/// Returns the tool's output. With an empty script nothing is run.
pub(crate) async fn run(router: &Router, tool: &'static str, script: &str) -> anyhow::Result<String> {
    if script.is_empty() {
        return Ok(String::new());
    }
    tracing::debug!("{tool} at {}:\n{script}", router.site);
    let (child, mut stdin) = spawn(router, tool, Stdio::piped())?;
    // A tool that stops reading has failed, and says why itself.
    let feed = async move { drop(stdin.write_all(script.as_bytes()).await) };
    let ran = timeout(TIMEOUT, async { tokio::join!(feed, child.wait_with_output()).1 }).await;
    let output = ran.ok().with_context(|| format!("`{tool}` took more than {TIMEOUT:?}"))??;
    let stderr = String::from_utf8_lossy(&output.stderr[..output.stderr.len().min(MAX_STDERR)]);
    let stderr = inert(stderr.split_whitespace().collect::<Vec<_>>().join(" "));
    ensure!(output.status.success(), "`{tool}` failed with {}: {stderr}", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn parse<T: DeserializeOwned>(tool: &str, answer: &str) -> anyhow::Result<T> {
    serde_json::from_str(answer).with_context(|| format!("cannot read the answer of `{tool}`"))
}

pub(crate) async fn query<T: DeserializeOwned>(router: &Router, tool: &'static str, script: &str) -> anyhow::Result<T> {
    parse(tool, &run(router, tool, script).await?)
}

/// A tool in batch mode, kept running so that polling starts no processes. It ends when its input closes, and so
/// cannot outlive a controller that is killed.
pub(crate) struct Session {
    tool: &'static str,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
    _child: Child,
}

impl Session {
    pub(crate) fn open(router: &Router, tool: &'static str) -> anyhow::Result<Self> {
        let (mut child, stdin) = spawn(router, tool, Stdio::null())?;
        let stdout = BufReader::new(child.stdout.take().context("the command has no output")?);
        Ok(Self { tool, stdin, stdout, _child: child })
    }

    pub(crate) async fn query<T: DeserializeOwned>(&mut self, script: &str) -> anyhow::Result<T> {
        let (tool, mut answer) = (self.tool, String::new());
        let exchange = async {
            self.stdin.write_all(script.as_bytes()).await?;
            self.stdout.read_line(&mut answer).await
        };
        let read = timeout(TIMEOUT, exchange).await.ok().with_context(|| format!("`{tool}` does not answer"))?;
        ensure!(read.is_ok_and(|length| length > 0), "`{tool}` has ended");
        parse(tool, &answer)
    }
}
