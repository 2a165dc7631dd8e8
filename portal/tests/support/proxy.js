// nginx, serving TLS in front of a broker, under a path prefix.
import { execFile } from "node:child_process";
import { createHash, X509Certificate } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:net";
import { promisify } from "node:util";
import { needProgram } from "./programs.js";

/** They are held together, so that they differ. */
export async function freePorts(count) {
  const servers = Array.from({ length: count }, () => createServer().listen(0, "127.0.0.1"));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const ports = servers.map((server) => server.address().port);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return ports;
}

export async function makeCertificate(cluster, name) {
  const request =
    `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=${name} ` +
    `-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout ${name}.key -out ${name}.crt`;
  await promisify(execFile)("openssl", request.split(" "), {
    cwd: cluster.dir,
    env: { ...process.env, OPENSSL_CONF: "/dev/null" },
  });
  return cluster.path(`${name}.crt`);
}

const server = (name, port, upstream) => `server {
  listen 127.0.0.1:${port} ssl http2;
  ssl_certificate ${name}.crt;
  ssl_certificate_key ${name}.key;
  location /wan/ {
    proxy_pass http://${upstream}/;
    proxy_http_version 1.1;
    proxy_set_header Host $http_host;
    proxy_set_header X-Forwarded-For $remote_addr;
    proxy_set_header Upgrade $http_upgrade;
    proxy_set_header Connection $connection_upgrade;
  }
}`;

/** `untrustedUrl` leads to the same broker with another certificate, which nobody is told to trust. */
export async function startProxy(cluster) {
  const [front, otherFront, back] = await freePorts(3);
  const upstream = `127.0.0.1:${back}`;
  const [certificate] = await Promise.all(["proxy", "stranger"].map((name) => makeCertificate(cluster, name)));
  cluster.write(
    "nginx.conf",
    `daemon off; master_process off; pid nginx.pid; error_log stderr;
    events {}
    http {
      access_log off;
      ${["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((it) => `${it}_temp_path nginx-${it};`).join(" ")}
      map $http_upgrade $connection_upgrade { default upgrade; "" close; }
      ${server("proxy", front, upstream)}
      ${server("stranger", otherFront, upstream)}
    }`,
  );
  cluster.spawn(needProgram(["nginx"]), ["-p", cluster.dir, "-c", cluster.path("nginx.conf")]);
  const key = new X509Certificate(readFileSync(certificate)).publicKey.export({ type: "spki", format: "der" });
  return {
    upstream,
    certificate,
    url: `https://127.0.0.1:${front}/wan`,
    untrustedUrl: `https://127.0.0.1:${otherFront}/wan`,
    pin: createHash("sha256").update(key).digest("base64"),
  };
}
