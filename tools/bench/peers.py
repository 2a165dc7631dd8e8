"""The file transfer tools that Spanlease is measured beside. Each copies from host a to host b."""

import resource
import shutil
from pathlib import Path

from tools.rig import Wan, cpu_seconds

SSH = ["-oIdentityFile=key", "-oUserKnownHostsFile=known_hosts", "-oCiphers=aes128-gcm@openssh.com"]


class OverSsh:
    def __init__(self, wan: Wan) -> None:
        self.wan = wan
        wan.run("a", "ssh-keygen -q -t ed25519 -f key -N", "")
        (wan.dir / "known_hosts").write_text(f"10.77.1.2 {(wan.dir / 'key.pub').read_text()}")
        Path("/run/sshd").mkdir(exist_ok=True)
        wan.start(
            "b",
            f"/usr/sbin/sshd -D -f /dev/null -h {wan.dir}/key -o ListenAddress=10.77.1.2 -o PidFile=none"
            f" -o AuthorizedKeysFile={wan.dir}/key.pub -o StrictModes=no -o PasswordAuthentication=no",
        )
        wan.wait_for_port("b", 22)

    def rsync_tree(self, name: str) -> None:
        """Over ssh, with BBR."""
        line = f"rsync -a --inplace {self.wan.data}/{name} 10.77.1.2:{self.wan.out}/ -e"
        self.wan.run("a", line, " ".join(["ssh -F none", *SSH]))

    def rsync_with(self, name: str, flags: str) -> None:
        """Not in place, which would keep it from using what an insertion has moved."""
        line = f"rsync -a {flags} {self.wan.data}/{name}/ 10.77.1.2:{self.wan.out}/{name}/ -e"
        self.wan.run("a", line, " ".join(["ssh -F none", *SSH]))

    def rsync(self, name: str) -> float:
        return self.wan.timed(name, lambda: self.rsync_tree(name))


class Peers(OverSsh):
    def __init__(self, wan: Wan) -> None:
        super().__init__(wan)
        wan.run(
            "a",
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=bench"
            " -addext subjectAltName=IP:10.77.1.1 -keyout tls.key -out tls.crt",
        )
        serve = f"rclone --config /dev/null serve http {wan.data} --addr 10.77.1.1:8443 --cert tls.crt --key tls.key"
        self.server = wan.start("a", serve).pid
        wan.wait_for_port("a", 8443)
        self.rclone_cpu = 0.0

    def rclone(self, name: str) -> float:
        """HTTPS over 8 TCP connections with BBR. The processor time of both ends is added to `rclone_cpu`."""

        def used() -> float:
            children = resource.getrusage(resource.RUSAGE_CHILDREN)
            return children.ru_utime + children.ru_stime + cpu_seconds(self.server)

        def copy() -> None:
            before = used()
            self.wan.run(
                "b",
                "env NO_PROXY=* rclone --config /dev/null copy --ca-cert tls.crt --disable-http2 --inplace"
                " --http-url https://10.77.1.1:8443 --local-no-preallocate --multi-thread-streams 8"
                f" --multi-thread-cutoff 1M :http:{name} {self.wan.out}/{name}",
            )
            self.rclone_cpu += used() - before

        return self.wan.timed(name, copy)

    def qcp(self, name: str) -> float:
        """QUIC with BBR, told the link's rate and its round trip with the queue."""
        wan, link = self.wan, self.wan.links[0]
        (wan.out / name).mkdir(exist_ok=True)
        line = (
            f"qcp -q --congestion bbr --rx {link.mbit // 8}M --rtt {int(link.rtt_ms) + 20}"
            f" --remote-qcp-binary {shutil.which('qcp')} {' '.join(f'-S {option}' for option in SSH)}"
            f" {wan.data}/{name}/file 10.77.1.2:{wan.out}/{name}/"
        )
        return wan.timed(name, lambda: wan.run("a", line))
