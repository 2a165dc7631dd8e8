"""examples/sbatch_after_copy.py on a real Slurm of one node, which runs from its unpacked packages."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import spanlease
from tools.rig import TIMEOUT_S, TOOLS, expect, wait_for

from .service import Service, free_port

EXAMPLE = Path("examples/sbatch_after_copy.py").resolve()
PACKAGES = TOOLS / "slurm/usr"
CONFIGURATION = """
ClusterName=check
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={dir}/munge.socket
PluginDir={plugins}
PlugStackConfig={dir}/plugstack.conf
StateSaveLocation={dir}/state
SlurmdSpoolDir={dir}/spool
SlurmctldPidFile={dir}/slurmctld.pid
SlurmdPidFile={dir}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=ALL Default=YES
"""


class Slurm:
    def __init__(self, service: Service) -> None:
        self.service, home = service, service.dir / "slurm"
        plugins = next(PACKAGES.glob("lib/*/slurm-wlm"))
        ports = {"controller_port": free_port(), "node_port": free_port()}
        host = socket.gethostname().partition(".")[0]
        service.write("slurm/slurm.conf", CONFIGURATION.format(host=host, dir=home, plugins=plugins, **ports))
        (service.dir / service.write("slurm/munge.key", os.urandom(128))).chmod(0o600)
        self.env = os.environ | {
            "SLURM_CONF": f"{home}/slurm.conf",
            "LD_LIBRARY_PATH": str(plugins),
            "PATH": f"{PACKAGES}/bin:{PACKAGES}/sbin:{os.environ['PATH']}",
        }
        # Slurm resolves with AI_ADDRCONFIG, which finds nothing in a namespace whose only address is 127.0.0.1.
        service.run("", "ip address replace 127.0.0.2/8 dev lo")
        files = " ".join(f"--{name}-file={home}/munge.{name}" for name in ("key", "pid", "seed"))
        service.serve("munged", "", f"munged --foreground --force --socket={home}/munge.socket {files}", self.env)
        wait_for("MUNGE", (home / "munge.socket").exists)
        service.serve("slurmctld", "", "slurmctld -D", self.env)
        service.serve("slurmd", "", f"slurmd -D -d {PACKAGES}/sbin/slurmstepd", self.env)
        wait_for("the node", lambda: self.run("sinfo", "-h", "-o%T").stdout.strip() == "idle", interval=0.2)

    def run(self, *words: str) -> "subprocess.CompletedProcess[str]":
        return subprocess.run(
            words, cwd=self.service.dir, env=self.env, capture_output=True, text=True, timeout=TIMEOUT_S, check=False
        )

    def jobs(self) -> dict[str, str]:
        """The state of each, by its id, and by its name too."""
        rows = [line.split() for line in self.run("squeue", "-h", "--states=all", "-o%i %j %T").stdout.splitlines()]
        return {key: state for id, name, state in rows for key in (id, name)}

    def reaches(self, job: str, state: str) -> None:
        wait_for(f"job {job} to be {state}", lambda: self.jobs().get(job) == state, interval=0.2)

    def after_copy(self, source: str, directory: str, *flags: str) -> tuple[str, str]:
        """Submits a job that compares the data when it starts. Returns its id, and the transfer's."""
        for_sbatch = ["--wrap", f"touch {directory}.started && diff -r hq/samples aidc/{directory}"]
        done = self.run(sys.executable, str(EXAMPLE), source, f"aidc:/{directory}", *flags, "--", *for_sbatch)
        expect(done.returncode == 0, done.stderr)
        print(f"  {done.stderr}", end="")
        job = done.stdout.strip()
        return job, self.service.labelled("transfer", f"slurm-job={job}")[0]


def slurm(service: Service) -> None:
    cluster = Slurm(service)
    slow = ["--max-rate", "100kbit/s"]
    job, transfer = cluster.after_copy("hq:/samples", "arrives", "--within", "3h", *slow)
    cancelled_job, cancelled = cluster.after_copy("hq:/samples", "cancelled", *slow)
    for it in (job, cancelled_job):
        cluster.reaches(f"gate-{it}", "RUNNING")
    # A later job overtakes them, so it is not for want of room that they wait.
    cluster.reaches(cluster.run("sbatch", "--parsable", "--wrap", "true").stdout.strip(), "COMPLETED")
    expect(cluster.jobs()[job] == "PENDING", "the job has started before its data had arrived")
    print(*(f"  {line}" for line in cluster.run("squeue").stdout.splitlines()), sep="\n")

    service.broker.end()
    service.start_broker_again()
    spanlease.cancel(cancelled)
    service.as_tenant(f"change {transfer} --max-rate none")
    cluster.reaches(job, "COMPLETED")
    cluster.reaches(cancelled_job, "CANCELLED")

    failed_job, _ = cluster.after_copy("hq:/absent", "failed")
    cluster.reaches(failed_job, "CANCELLED")
    cluster.reaches(f"gate-{failed_job}", "FAILED")
    expect("/absent" in (service.dir / f"gate-{failed_job}.out").read_text(), "the gate does not say what failed")

    for flags, for_sbatch in [(["--gate=-p absent"], []), ([], ["-p", "absent"]), (["--within", "3"], [])]:
        words = ["hq:/samples", "aidc:/undone", *slow, *flags, "--", *for_sbatch, "--wrap", "touch undone.started"]
        done = cluster.run(sys.executable, str(EXAMPLE), *words)
        expect(done.returncode != 0 and "Traceback" not in done.stderr, f"{words}: {done.stderr}")
    wait_for("an empty queue", lambda: not cluster.run("squeue", "-h").stdout, interval=0.2)
    expect(not spanlease.Client().request("GET", "/transfers?unfinished=true")["items"], "a transfer is left")
    started = [path.stem for path in service.dir.glob("*.started")]
    expect(started == ["arrives"], f"these jobs have started: {started}")
