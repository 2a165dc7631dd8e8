"""examples/airflow_dag.py, run by a real Airflow's scheduler, API server and local executor."""

import json
import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import spanlease
from tools.rig import TIMEOUT_S, TOOLS, expect, wait_for

from .service import Service, free_port

DAG = "train_after_data"
# The same, with a task that times out.
HASTY = "hasty"


class Airflow:
    def __init__(self, service: Service) -> None:
        self.home, port = service.dir / "airflow", free_port()
        (self.home / "dags").mkdir(parents=True)
        example = Path("examples/airflow_dag.py").read_text()
        service.write("airflow/dags/example.py", example)
        service.write("airflow/dags/hasty.py", example.replace(DAG, HASTY).replace("hours=12", "seconds=5"))
        self.env = os.environ | {
            "PATH": f"{TOOLS}/airflow/bin:{os.environ['PATH']}",
            "AIRFLOW_HOME": str(self.home),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
            "AIRFLOW__CORE__PARALLELISM": "3",
            "AIRFLOW__API__BASE_URL": f"http://127.0.0.1:{port}",
        }
        self.run("db", "migrate")
        self.run("dags", "reserialize")
        service.serve("airflow-api", "", f"airflow api-server --host 127.0.0.1 --port {port}", self.env)
        wait_for("Airflow's API server", lambda: service.listens("", port), TIMEOUT_S, 0.5)
        service.serve("airflow-scheduler", "", "airflow scheduler --skip-serve-logs", self.env)

    def run(self, *words: str) -> None:
        done = subprocess.run(
            ["airflow", *words], env=self.env, capture_output=True, text=True, timeout=TIMEOUT_S, check=False
        )
        expect(done.returncode == 0, f"airflow {words} has failed:\n{done.stdout}{done.stderr}")

    def trigger(self, run: str, dag: str = DAG, **params: str) -> None:
        self.run(
            "dags", "trigger", dag, "--run-id", run, "--conf", json.dumps({"destination": f"aidc:/{run}"} | params)
        )

    def states(self, run: str) -> dict[str, str | None]:
        """From its database, since each of its commands takes seconds to start."""
        with closing(sqlite3.connect(self.home / "airflow.db", timeout=60)) as database:
            return dict(database.execute("SELECT task_id, state FROM task_instance WHERE run_id = ?", [run]))

    def reaches(self, run: str, **states: str | None) -> None:
        wait_for(f"{states} in the run {run}", lambda: self.states(run) == states, TIMEOUT_S, 0.5)

    def log(self, run: str) -> str:
        return "".join(path.read_text() for path in sorted(self.home.glob(f"logs/*/run_id={run}/*/*.log")))


def airflow(service: Service) -> None:
    server = Airflow(service)
    # A slow transfer into the same directory holds the task's own up, for as long as this check wants.
    ahead = spanlease.copy("hq:/samples", "aidc:/arrives", max_rate="100kbit/s")
    service.as_tenant(f"pause {ahead['id']}")
    server.trigger("arrives")
    wait_for("the task's transfer", lambda: service.labelled("transfer", f"dag={DAG}"), TIMEOUT_S, 0.5)
    server.reaches("arrives", stage="running", train=None)
    server.trigger("timed-out", HASTY, destination="aidc:/arrives")
    server.reaches("timed-out", stage="up_for_retry", train=None)
    states = [service.show(id)["state"] for id in service.labelled("transfer", f"dag={HASTY}")]
    expect(states == ["cancelled"], f"the transfer of the task that has timed out is {states}")
    spanlease.cancel(ahead)
    server.reaches("arrives", stage="success", train="success")
    expect(service.files("aidc/arrives") == service.files("hq/samples"), "the samples differ")
    for line in server.log("arrives").splitlines():
        if (event := json.loads(line)["event"]).startswith(("transfer ", "training ")):
            print(f"  {event}")
    expect(service.context("acme.context")["token"] not in server.log("arrives"), "the token is in the log")

    server.trigger("mistaken", within="3")
    server.trigger("missing", source="hq:/absent")
    server.reaches("mistaken", stage="failed", train="upstream_failed")
    server.reaches("missing", stage="up_for_retry", train=None)
    expect("is not a duration" in server.log("mistaken"), "the log does not say what is wrong")
