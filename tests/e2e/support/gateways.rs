//! Any number of agents for an endpoint, on any root.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::Command,
};

use super::{BINARY, Cluster, Daemon, ObjectStore, run, spanlease, wait_until};

/// Number 0 is the agent that the cluster starts with.
#[derive(Clone, Debug)]
pub(crate) struct Gateway {
    pub(crate) name: String,
    endpoint: &'static str,
    number: u8,
    root: String,
    environment: Vec<(&'static str, String)>,
}

impl Gateway {
    pub(crate) fn new(endpoint: &'static str, number: u8) -> Self {
        let name = if number == 0 { endpoint.into() } else { format!("{endpoint}{number}") };
        Self { name, endpoint, number, root: format!("{endpoint}-root"), environment: Vec::new() }
    }

    pub(crate) fn with_root(self, root: &str) -> Self {
        Self { root: root.into(), ..self }
    }

    pub(crate) fn with_variable(mut self, name: &'static str, value: &str) -> Self {
        self.environment.push((name, value.into()));
        self
    }

    /// Its root is a prefix that is named after its endpoint.
    pub(crate) fn on(self, store: &ObjectStore) -> Self {
        Self { root: format!("s3://bucket/{}", self.endpoint), environment: store.environment(), ..self }
    }
}

impl Cluster {
    /// Root may do everything, so for a test of permissions the agent runs as nobody, who needs root to become.
    pub(crate) fn start_agent_as_nobody(&mut self, name: &str) {
        self.agents.remove(name);
        let program = self.path("spanlease");
        if !program.exists() {
            fs::hard_link(BINARY, &program).or_else(|_| fs::copy(BINARY, &program).map(drop)).unwrap();
        }
        fs::set_permissions(self.dir.path(), fs::Permissions::from_mode(0o755)).unwrap();
        run(Command::new("chown").args(["-R", "65534"]).arg(self.path(&format!("{name}-agent")))).exits(0);
        let mut agent = Command::new(program);
        agent.args(self.agent_command(name, "").get_args()).current_dir(self.dir.path()).uid(65534).gid(65534);
        self.start_agent_as(name, agent);
    }

    /// Enrols it if it is new, stops it first if it is running, and returns once the broker knows the new process.
    pub(crate) fn start_gateway(&mut self, Gateway { name, endpoint, number, root, environment }: &Gateway) {
        self.agents.remove(name);
        if !self.path(&format!("{name}.invite")).exists() {
            self.tenant(&format!("agent invite {endpoint} --out {name}.invite")).exits(0);
        }
        let boots = |cluster: &Self| {
            let endpoints = cluster.tenant("endpoint list --json").json();
            let agents = endpoints.as_array().unwrap().iter().flat_map(|it| it["agents"].as_array().unwrap());
            agents.filter_map(|agent| Some(agent["host"]["boot_id"].as_str()?.to_owned())).collect::<BTreeSet<_>>()
        };
        // The lab has one host at each site, so there the gateways differ only in their ports.
        let host = if *endpoint == "hq" { 1 } else { 2 };
        let [inside, outside] =
            if self.has_lab() { [host, 100 + host] } else { [host + 10 * number; 2] }.map(|it| self.address(it));
        let first = 4433 + 10 * u16::from(*number);
        let line = format!(
            "agent run --dir {name}-agent --invite {name}.invite --root {root} --bind {inside} --advertise {outside} \
             --ports {first}-{}",
            first + 9
        );
        let (before, mut command) = (boots(self), spanlease(self.dir.path(), &line));
        // Nobody's own credentials or addresses may reach an agent under test.
        command.env_clear().env("SPANLEASE_LOG", "trace").envs(environment.clone());
        let mut agent = Daemon::start(&mut command, self.path(&format!("{name}.log")));
        wait_until("the agent to connect", || {
            assert!(agent.exit_code().is_none(), "{}", agent.log());
            !boots(self).is_subset(&before)
        });
        self.agents.insert(name.clone(), agent);
    }
}
