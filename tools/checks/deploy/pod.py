"""Runs a Deployment's container as a kubelet would: its user, files, environment, command and probes.

The host's libraries and the binary under test stand in for the image.
"""

import base64
import json
import os
import shlex
from typing import Any

from tools.rig import BINARY, expect

from .sandbox import Sandbox


def get(sandbox: Sandbox, what: str) -> Any:
    return json.loads(sandbox.run(f"kubectl get {what} --output json"))


class Pod:
    """Pod N is a network namespace at 10.78.0.N, on the bridge `pods`."""

    def __init__(self, sandbox: Sandbox, number: int, spec: Any) -> None:
        self.sandbox, self.spec, (self.container,) = sandbox, spec, spec["containers"]
        self.name, self.address = f"pod{number}", f"10.78.0.{number}"
        self.root = sandbox.dir / self.name
        sandbox.run(f"""
            ip netns add {self.name}
            ip link add {self.name} up master pods type veth peer name eth0 netns {self.name}
            ip -n {self.name} address add {self.address}/24 dev eth0
            ip -n {self.name} link set eth0 up
            mkdir {self.name} && cd {self.name}
            mkdir -p usr proc image etc/ssl
            ln -s usr/bin usr/lib usr/lib64 .
            touch image/spanlease
            cp /etc/hosts etc/
            mount --bind -o ro /usr usr
            mount --bind -o ro /etc/ssl etc/ssl
            mount --bind -o ro '{BINARY}' image/spanlease
            mount -t proc proc proc
        """)
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        for mount in self.container["volumeMounts"]:
            self.fill(mount, volumes[mount["name"]])

    def fill(self, mount: Any, volume: Any) -> None:
        path, group = self.root / mount["mountPath"].lstrip("/"), self.spec["securityContext"]["fsGroup"]
        if "emptyDir" in volume:
            size = volume["emptyDir"]["sizeLimit"].removesuffix("i")
            self.sandbox.run(f"mkdir -p {path}; mount -t tmpfs -o size={size},gid={group},mode=3777 empty {path}")
            return
        if source := volume.get("secret"):
            data = get(self.sandbox, f"secret {source['secretName']}")["data"]
            files = {key: base64.b64decode(value) for key, value in data.items()}
        else:
            source = volume["configMap"]
            files = {
                key: text.encode() for key, text in get(self.sandbox, f"configmap {source['name']}")["data"].items()
            }
        only = mount.get("subPath")
        for file, key in [(path, only)] if only else [(path / key, key) for key in files]:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(files[key])
            file.chmod(source["defaultMode"])
            os.chown(file, 0, group)

    def command(self, words: list[str]) -> str:
        user = "{runAsUser}:{runAsGroup}".format(**self.spec["securityContext"])
        env = ["PATH=/image:/usr/bin", *(f"{it['name']}={it['value']}" for it in self.container["env"])]
        enter = ["nsenter", f"--net=/run/netns/{self.name}", "chroot", f"--userspec={user}", str(self.root)]
        return shlex.join([*enter, "/usr/bin/env", "-i", *env, *words])

    def start(self) -> None:
        self.process = self.sandbox.start(self.name, self.command(self.container["command"] + self.container["args"]))

    def stop(self) -> None:
        self.sandbox.run(self.command(self.container["lifecycle"]["preStop"]["exec"]["command"]))
        self.process.terminate()
        status = self.process.wait(self.spec["terminationGracePeriodSeconds"])
        expect(status == 0, f"{self.name} stopped with status {status}")

    def port(self, name: str) -> int:
        return int({port["name"]: port["containerPort"] for port in self.container["ports"]}[name])

    def probe(self, kind: str) -> bool:
        probe = self.container[f"{kind}Probe"]
        http = probe["httpGet"]
        url = f"{http['scheme']}://{self.address}:{self.port(http['port'])}{http['path']}"
        # A kubelet checks no certificate either.
        curl = f"curl -sS --insecure -m {probe['timeoutSeconds']} -o /dev/null -w '%{{http_code}}' {url}"
        return self.sandbox.run(curl) == "200"

    def leads(self) -> bool:
        metrics = self.sandbox.run(f"curl -fsS http://{self.address}:{self.port('metrics')}/metrics")
        return "spanlease_leader 1" in metrics.splitlines()
