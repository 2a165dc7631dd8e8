"""Installs the chart into a Kubernetes API server that has no nodes, and runs what it stored against PostgreSQL."""

import json
import secrets
import signal
import subprocess
from pathlib import Path
from typing import Any

from tools.rig import Failed, expect

from .pod import Pod, get
from .sandbox import Sandbox, retry

CHART = "deploy/helm/spanlease"
REQUIRED = (
    "--set url=https://broker.example,image.repository=spanlease,database.secret=db,tls.secret=tls,"
    "secretsKey.secret=sealing"
)
OTHERWISE = (
    "--set tls.selfSigned=false,service.type=NodePort,networkPolicy.enabled=false,podAnnotations.team=wan,"
    "nodeSelector.zone=a,image.pullSecrets[0].name=pull,tolerations[0].operator=Exists"
)
HOST = "10.78.0.254"
NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc"


def lint(sandbox: Sandbox) -> None:
    for values in (REQUIRED, f"{REQUIRED} {OTHERWISE}"):
        sandbox.run(f"helm lint --strict {CHART} {values}")
        apply = "kubectl apply --dry-run=server --validate=strict --warnings-as-errors --filename -"
        sandbox.run(f"helm template lint {CHART} {values} | {apply}")
    for mistake, cause in [
        ("url=http://broker.example", "url"),
        ("tls.secret=", "secret"),
        ("secretsKey.secret=", "secretsKey"),
        ("replica=2", "replica"),
    ]:
        sandbox.refuses(f"helm template lint {CHART} {REQUIRED} --set {mistake}", cause)


def start_kubernetes(sandbox: Sandbox) -> None:
    token = secrets.token_hex()
    (sandbox.dir / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    cluster = {"server": "https://127.0.0.1:6443", "certificate-authority": str(sandbox.dir / "api/apiserver.crt")}
    config = {
        "clusters": [{"name": "check", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "check", "context": {"cluster": "check", "user": "admin"}}],
        "current-context": "check",
    }
    sandbox.run("umask 077; mkdir .kube; cat >.kube/config; openssl genrsa -out accounts.key", json.dumps(config))
    sandbox.start("etcd", "etcd --data-dir etcd")
    sandbox.start(
        "kube-apiserver",
        f"kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --advertise-address {HOST} "
        "--cert-dir api --token-auth-file tokens.csv --authorization-mode RBAC --service-cluster-ip-range 10.79.0.0/24 "
        "--service-account-issuer check --service-account-key-file accounts.key "
        "--service-account-signing-key-file accounts.key",
    )
    retry("the API server", lambda: sandbox.run("kubectl get --raw /readyz && kubectl get service kubernetes"))
    sandbox.run("kubectl label namespace default pod-security.kubernetes.io/{enforce,warn}=restricted")


def certify(sandbox: Sandbox, name: str) -> None:
    sandbox.run(
        f"openssl req -x509 -CA ca.crt -CAkey ca.key {NEW_KEY} -subj /CN={name} -keyout {name}.key -out {name}.crt "
        f"-addext subjectAltName=DNS:{name}.example -addext basicConstraints=CA:FALSE"
    )


def start_database(sandbox: Sandbox) -> subprocess.Popen[bytes]:
    """It takes only TLS and a password, like a remote one."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=Path("/usr/bin"))
    nobody, password = "setpriv --reuid 65534 --regid 65534 --clear-groups", secrets.token_hex()
    certify(sandbox, "db")
    (sandbox.dir / "password").write_text(password)
    url = f"postgres://spanlease:{password}@db.example/postgres?sslrootcert=/etc/spanlease/database/ca.crt"
    (sandbox.dir / "database.url").write_text(url + "\n")
    sandbox.run(f"""
        install -d -o 65534 postgres
        {nobody} {programs}/initdb --no-sync --locale C --encoding UTF8 -U spanlease --pwfile password postgres
        install -m 600 -o 65534 db.key postgres/server.key
        install -m 600 -o 65534 db.crt postgres/server.crt
        echo 'hostssl all all samenet scram-sha-256' >postgres/pg_hba.conf
    """)
    server = sandbox.start("postgres", f"{nobody} {programs}/postgres -D postgres -k '' -h {HOST} -c ssl=on")
    retry("PostgreSQL", lambda: sandbox.run(f"{programs}/pg_isready -h {HOST}"))
    return server


def resolve(sandbox: Sandbox, broker: str) -> None:
    """Stands in for the Service, by sending the broker's name to one replica."""
    (sandbox.dir / "hosts").write_text(f"127.0.0.1 localhost\n{HOST} db.example\n{broker} broker.example\n")


def check_selectors(sandbox: Sandbox, template: Any) -> None:
    ports = {port["name"] for port in template["spec"]["containers"][0]["ports"]}
    items = get(sandbox, "services,poddisruptionbudgets,networkpolicies --selector app.kubernetes.io/name")["items"]
    expect(len(items) == 4, f"the chart made {len(items)} services, budgets and policies")
    for item in items:
        spec, name = item["spec"], f"{item['kind']} {item['metadata']['name']}"
        selector = spec.get("selector") or spec["podSelector"]
        labels = selector.get("matchLabels", selector)
        expect(labels.items() <= template["metadata"]["labels"].items(), f"{name} does not select the pods")
        named = {port["targetPort"] for port in spec.get("ports", [])}
        named |= {port["port"] for rule in spec.get("ingress", []) for port in rule["ports"]}
        expect(named <= ports, f"{name} names a port that the pods do not have")


def start_replicas(sandbox: Sandbox, first: int) -> list[Pod]:
    deployment = get(sandbox, "deployment spanlease")["spec"]
    check_selectors(sandbox, deployment["template"])
    pods = [Pod(sandbox, first + index, deployment["template"]["spec"]) for index in range(deployment["replicas"])]
    for pod in pods:
        pod.start()
    retry("the probes", lambda: all(pod.probe(kind) for pod in pods for kind in ("startup", "readiness")))
    return pods


def leader(pods: list[Pod]) -> Pod:
    leaders = [pod for pod in pods if pod.leads()]
    if len(leaders) != 1:
        raise Failed(f"{len(leaders)} replicas plan")
    return leaders[0]


def check_one_context_fits_all(sandbox: Sandbox, pods: list[Pod], tenant: str) -> None:
    sandbox.run(pods[0].command(["cat", "/var/lib/spanlease/admin.context"]) + " >admin.context")
    resolve(sandbox, pods[-1].address)
    sandbox.run(f"spanlease --context admin.context tenant create {tenant}")
    for pod in pods:
        resolve(sandbox, pod.address)
        sandbox.run(f"spanlease --context admin.context link list; spanlease --context {tenant}.context endpoint list")
        lines = (sandbox.dir / f"{pod.name}.log").read_text().splitlines()
        expect(any("serving" in json.loads(line)["message"] for line in lines), f"{pod.name} has not logged its start")


def check(sandbox: Sandbox) -> None:
    resolve(sandbox, HOST)
    sandbox.run(f"""
        mount -t tmpfs run /run
        mount --bind hosts /etc/hosts
        ip link add pods up type bridge
        ip address add {HOST}/24 dev pods
        openssl req -x509 {NEW_KEY} -subj /CN=authority -keyout ca.key -out ca.crt
    """)
    start_kubernetes(sandbox)
    lint(sandbox)
    print("the API server takes the chart, under the restricted pod security standard")

    database = start_database(sandbox)
    sandbox.follow("how-to/install-on-kubernetes.md", "Install the chart")
    pods = start_replicas(sandbox, 1)
    check_one_context_fits_all(sandbox, pods, "pinned")
    pods.remove(first := retry("a leader", lambda: leader(pods)))
    first.stop()
    retry("another leader", lambda: leader(pods))
    print("three replicas start at once with one pinned key, and one takes over from a leader that is stopped")
    for pod in pods:
        pod.process.terminate()

    certify(sandbox, "broker")
    sandbox.follow("how-to/install-on-kubernetes.md", "Use your own certificate")
    pods = start_replicas(sandbox, 11)
    sandbox.env["SSL_CERT_FILE"] = str(sandbox.dir / "ca.crt")
    check_one_context_fits_all(sandbox, pods, "certified")
    database.send_signal(signal.SIGQUIT)
    retry("readiness to fail", lambda: not any(pod.probe("readiness") for pod in pods))
    expect(all(pod.probe("liveness") for pod in pods), "a replica would be restarted for its database's fault")
    print("they serve an authority's certificate, and without the database they are alive but not ready")
