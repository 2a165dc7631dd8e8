"""GridFTP as a peer, with its data channels encrypted. It copies from host a to host b."""

from tools.rig import Wan

PORT = 2811
NAMES = {"ca": "/O=bench/CN=authority", "host": "/O=bench/CN=10.77.1.1", "user": "/O=bench/CN=user"}


class GridFtp:
    def __init__(self, wan: Wan) -> None:
        self.wan = wan
        for name, subject in NAMES.items():
            line = f"openssl req -x509 -newkey rsa:2048 -nodes -subj {subject} -keyout {name}.key -out {name}.crt"
            signed = " -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE"
            wan.run("a", line if name == "ca" else line + signed)
        known_as = wan.run("a", "openssl x509 -in ca.crt -noout -hash").strip()
        wan.write(f"trusted/{known_as}.0", (wan.dir / "ca.crt").read_text())
        policy = (
            f"access_id_CA X509 '{NAMES['ca']}'\npos_rights globus CA:sign\ncond_subjects globus '\"/O=bench/*\"'\n"
        )
        wan.write(f"trusted/{known_as}.signing_policy", policy)
        # It looks up the name of every address, and gives up where no name server can be reached.
        wan.write("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")
        wan.write("no-dns.sh", 'mount --bind nsswitch.conf /etc/nsswitch.conf && exec "$@"\n')
        users = wan.write("gridmap", f'"{NAMES["user"]}" root\n')
        server = f"globus-gridftp-server -allow-root -control-interface 10.77.1.1 -port {PORT} -c /dev/null"
        wan.serve("gridftp", "a", f"{self._as('host')} GRIDMAP={wan.dir / users} {server} -restrict-paths R{wan.data}")
        wan.wait_for_port("a", PORT)

    def _as(self, name: str) -> str:
        own = self.wan.dir / name
        keys = f"X509_CERT_DIR={self.wan.dir}/trusted X509_USER_CERT={own}.crt X509_USER_KEY={own}.key"
        return f"unshare --mount sh no-dns.sh env {keys}"

    def copy(self, name: str) -> float:
        """Over 4 TCP connections."""
        wan = self.wan
        line = (
            f"{self._as('user')} globus-url-copy -dcpriv -p 4 -bs 1048576 -cd -ss {NAMES['host']}"
            f" gsiftp://10.77.1.1:{PORT}{wan.data}/{name}/file file://{wan.out}/{name}/file"
        )
        return wan.timed(name, lambda: wan.run("b", line))
