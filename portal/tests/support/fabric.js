// As much of Equinix Fabric as the broker calls, with one connection. A change lasts until the test ends it.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

export const LOGIN = { client_id: "broker", client_secret: "s3cret:of-the-client" };

export class Fabric {
  connection = { uuid: randomUUID(), state: "ACTIVE", bandwidth: 10 };
  #token = randomUUID();
  #server = createServer(async (request, response) => {
    const [status, body] = this.#answer(request, JSON.parse((await text(request)) || "null"));
    response.writeHead(status, { "Content-Type": "application/json" }).end(JSON.stringify(body));
  }).unref();

  async start() {
    await once(this.#server.listen(0, "127.0.0.1"), "listening");
    this.url = `http://127.0.0.1:${this.#server.address().port}`;
    return this;
  }

  #answer({ method, url, headers }, body) {
    if (url === "/oauth2/v1/token") {
      const isKnown = body.client_id === LOGIN.client_id && body.client_secret === LOGIN.client_secret;
      return isKnown ? [200, { access_token: this.#token }] : [401, {}];
    }
    if (headers.authorization !== `Bearer ${this.#token}`) return [401, []];
    if (url.endsWith("/search")) return [200, { data: [this.connection], pagination: { total: 1 } }];
    if (!url.endsWith(this.connection.uuid)) return [404, []];
    if (method === "PATCH") this.connection.change = { status: "APPROVED", data: body[0] };
    return [200, this.connection];
  }

  /** The Mbit/s of the change that is under way. */
  get changingTo() {
    return this.connection.change?.status === "APPROVED" ? this.connection.change.data.value : null;
  }

  complete() {
    this.connection.bandwidth = this.changingTo;
    this.connection.change.status = "COMPLETED";
  }

  refuse = (information) => Object.assign(this.connection.change, { status: "FAILED", information });
}
