// A reservation's forwards, shares and routes.
import { change } from "../../core/api.js";
import { hasEnded } from "../../core/follow.js";
import { count, place, sentence, words } from "../../core/format.js";
import { may, mayCreate } from "../../core/permissions.js";
import { button, download, linkButton } from "../../ui/buttons.js";
import { ask, confirm } from "../../ui/dialog.js";
import { checkbox, input, select, sideBySide } from "../../ui/fields.js";
import { card, muted, twoLines } from "../../ui/layout.js";
import { reveal } from "../../ui/secret.js";
import { empty } from "../../ui/states.js";
import { badge } from "../../ui/status.js";
import { table } from "../../ui/table.js";
import { prefixesOf } from "./new.js";

/** @typedef {import("../../core/form.js").Form} Form */

/** @type {(form: Form, name: string) => Api.Schema<"Socket">} */
const socketOf = (form, name) => ({
  endpoint: form.values[`${name}.endpoint`],
  address: form.address(`${name}.address`),
});

/** @type {(form: Form, endpoints: string[], name: string, verb: string) => View} */
const socketFields = (form, endpoints, name, verb) =>
  sideBySide(
    select(form, `${name}.endpoint`, `${verb} at`, endpoints),
    input(form, `${name}.address`, `${verb} address`, { placeholder: "10.0.0.5:7100" }),
  );

/** @param {Api.Reservation} reservation */
const addForward = ({ id, endpoints }) =>
  ask({
    title: "Forward a TCP port",
    verb: "Add forward",
    initial: { "listen.endpoint": endpoints[0], "to.endpoint": endpoints[1] },
    fields: (form) => [
      muted("A port at one endpoint reaches an address at another. Each agent's --allow-net must cover its address."),
      socketFields(form, endpoints, "listen", "Listen"),
      socketFields(form, endpoints, "to", "Connect"),
      input(form, "allow_from", "Allow clients from", {
        placeholder: "10.1.0.0/24",
        optional: true,
        hint: "If empty, only clients within the listening agent's --allow-net are let in.",
      }),
    ],
    run: (form) =>
      change(
        "post",
        "/v1/reservations/{id}/forwards",
        { id },
        { listen: socketOf(form, "listen"), to: socketOf(form, "to"), allow_from: form.list("allow_from") },
      ),
  });

/** @param {Api.Reservation} reservation */
const addShare = ({ id, endpoints }) =>
  ask({
    title: "Share a directory",
    verb: "Add share",
    initial: { "source.endpoint": endpoints[0], "listen.endpoint": endpoints[1], tls: false },
    fields: (form) => [
      muted("Another endpoint serves it read-only, over HTTP and as an S3 bucket, and stores none of it."),
      sideBySide(
        select(form, "source.endpoint", "Read from", endpoints),
        input(form, "source.path", "Directory", { placeholder: "/samples" }),
      ),
      socketFields(form, endpoints, "listen", "Listen"),
      checkbox(
        form,
        "links",
        "Follow links that point outside",
        "As far as the endpoint's root. Links within the directory are always followed.",
      ),
      checkbox(form, "tls", "Use TLS on loopback too", "Any other address always has it."),
    ],
    async run(form) {
      const source = { endpoint: form.values["source.endpoint"], path: form.need("text", "source.path") };
      /** @type {Api.Schema<"Links">} */
      const links = form.values.links ? "outside" : "keep";
      const share = { source, listen: socketOf(form, "listen"), tls: form.values.tls, links };
      const { token, url, s3 } = await change("post", "/v1/reservations/{id}/shares", { id }, share);
      const trust = url?.startsWith("https:") ? " Once it is active, its row has the certificate that they need." : "";
      const text = `Readers send it as a bearer token to ${url}, and S3 clients take the variables below.${trust}`;
      const variables = [
        `AWS_ENDPOINT_URL=${url?.replace(/\/$/, "")}`,
        `AWS_ACCESS_KEY_ID=${s3?.access_key_id}`,
        `AWS_SECRET_ACCESS_KEY=${token}`,
        `AWS_REGION=${s3?.region}`,
        `SPANLEASE_BUCKET=${s3?.bucket}`,
      ].join("\n");
      if (token) reveal({ title: "The share's token", secret: ["token", token], text, variables });
    },
  });

/** @param {Api.Reservation} reservation */
const addRoute = ({ id, endpoints }) =>
  ask({
    title: "Route between prefixes",
    verb: "Add route",
    fields: (form) => [
      muted(
        "The gateways carry all TCP, UDP and ICMP between the hosts behind them. Give at least two endpoints' prefixes.",
      ),
      endpoints.map((name) => input(form, `prefixes.${name}`, `Prefixes at ${name}`, { placeholder: "10.1.0.0/24" })),
    ],
    run: (form) =>
      change(
        "post",
        "/v1/reservations/{id}/routes",
        { id },
        { nets: /** @type {any} */ (prefixesOf(form, endpoints)) },
      ),
  });

/** @param {Api.Schema<"Service">} service */
function describe({ listen, to, allow_from = [], source, url, nets }) {
  const [from, target] = [listen, to].map((socket) => socket && `${socket.endpoint} ${socket.address}`);
  if (source) return `${place(source)} on ${listen?.endpoint} ${url}`;
  return target
    ? `${from} → ${target}${allow_from.map((net) => `, from ${net}`).join("")}`
    : Object.entries(nets)
        .map(([name, list]) => `${name} ${list}`)
        .join(" ↔ ");
}

/** @param {Api.Schema<"Service">} service */
const close = ({ id, kind, reservation_id }) =>
  confirm({
    title: `Close this ${kind}?`,
    text: "Its connections are reset.",
    verb: `Close ${kind}`,
    run: () =>
      change("post", "/v1/reservations/{id}/services/{service_id}/close", { id: reservation_id, service_id: id }),
  });

/** @param {Api.Reservation} reservation */
export function servicesCard(reservation) {
  const look = /** @type {const} */ ({ icon: "plus", kind: "small" });
  const open = !hasEnded(reservation);
  const actions = open &&
    mayCreate("reservations") && [
      button("Forward", () => addForward(reservation), look),
      button("Share", () => addShare(reservation), look),
      button("Route", () => addRoute(reservation), look),
      mayCreate("transfers") && linkButton("Transfer", `/transfers/new?reservation=${reservation.id}`, look),
    ];
  const remark = (/** @type {Api.Schema<"Service">} */ { error, notice }) =>
    (error || notice) && sentence(error?.detail ?? notice ?? "");
  const certificate = (/** @type {Api.Schema<"Service">} */ it) =>
    button("Certificate", () => download("share.pem", it.certificate ?? ""), {
      icon: "download",
      kind: "small",
      of: describe(it),
    });
  return card(
    { title: "Forwards, shares and routes", actions },
    table(
      reservation.services,
      [
        ["Service", (it) => twoLines(describe(it), remark(it)), "wide"],
        ["Kind", (it) => words(it.kind)],
        ["State", (it) => badge(it.state)],
        ["Connections", (it) => count(it.connections), "number"],
        [
          "Actions",
          (it) =>
            ["pending", "active"].includes(it.state) && [
              it.certificate && certificate(it),
              may("member", "reservations") &&
                button("Close", () => close(it), { kind: "small danger", of: describe(it) }),
            ],
          "actions",
        ],
      ],
      empty(
        "cable",
        "No forwards, shares or routes",
        open && "They put your applications' traffic on the reserved paths.",
      ),
    ),
  );
}
