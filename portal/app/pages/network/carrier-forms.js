// The settings of the drivers that buy one circuit for each link.
import { asQuantity, asRows, invalid } from "../../core/form.js";
import { ID } from "../../core/format.js";
import { fieldGroup, input, quantity, rowList, SECRET, sideBySide, textArea } from "../../ui/fields.js";
import { stack } from "../../ui/layout.js";

/** @typedef {import("../../core/form.js").Form} Form */
/** @typedef {Api.Schema<"Controller">} Controller */
/**
 * @typedef {object} Driver
 * @property {string} name
 * @property {string} [short] Its name where room is scarce.
 * @property {string} hint
 * @property {import("../../ui/fields.js").Options} url
 * @property {(form: Form, old?: Controller) => View} fields
 * @property {(form: Form) => Partial<Api.Schema<"ControllerSettings">>} settings
 * @property {(old: Controller) => import("../../core/form.js").Values} values Those with which a change begins.
 */

const TIERS = "carrier.tiers";
const CONNECTIONS = "carrier.connections";
const URN = "urn:ogf:network:example.net:2027";

export const BLANK_ROWS = { ...asRows(TIERS, [{}]), ...asRows(CONNECTIONS, [{}]), ...asRows("attachments", [{}, {}]) };

/** @type {(form: Form, atRest: string) => View} */
const termFields = (form, atRest) => [
  rowList(form, TIERS, "Tiers", { noun: "tier", hint: `${atRest} Use one currency for all carriers.` }, (row) =>
    sideBySide(
      quantity(form, `${row}.rate_bps`, "Rate", "Gbit/s"),
      input(form, `${row}.price_per_hour`, "Price for an hour", { inputmode: "decimal", placeholder: "0" }),
    ),
  ),
  sideBySide(
    quantity(form, "lead_time_ms", "Lead time", "minutes", { hint: "For a change. At most 6 hours." }),
    quantity(form, "carrier.min_period_ms", "Minimum period", "hours", {
      optional: true,
      hint: "A raise is billed for at least this long.",
    }),
  ),
];

/** @type {(form: Form, own: Partial<Api.Schema<"CarrierSettings">>) => Partial<Api.Schema<"ControllerSettings">>} */
const termsOf = (form, own) => ({
  carrier: {
    ...own,
    tiers: form.rows(TIERS).map((row) => ({
      rate_bps: form.need("number", `${row}.rate_bps`),
      price_per_hour: form.text(`${row}.price_per_hour`),
    })),
    min_period_ms: form.number("carrier.min_period_ms", 1000),
  },
  lead_time_ms: form.number("lead_time_ms", 1000),
});

/** @param {Controller} old */
const termValues = ({ carrier }) => ({
  ...asRows(
    TIERS,
    (carrier?.tiers ?? []).map((it) => ({
      ".rate_bps": asQuantity(it.rate_bps, "rate"),
      ".price_per_hour": it.price_per_hour,
    })),
  ),
  "carrier.min_period_ms": carrier?.min_period_ms ? asQuantity(carrier.min_period_ms / 1000, "duration") : "",
});

/** @type {Driver} */
export const NSI = {
  name: "NSI",
  hint: "It books circuits through OGF's NSI Connection Service.",
  url: { placeholder: "https://nsi.example.net/provider", hint: "The provider's endpoint." },
  fields: (form, old) => [
    fieldGroup(
      form,
      "credentials",
      "The broker's identity",
      { hint: old ? "The broker never shows these. Paste them again." : "The broker never shows these again." },
      textArea(form, "certificate", "Certificate chain, in PEM"),
      textArea(form, "key", "Private key, in PEM", { autocomplete: "off" }),
    ),
    textArea(form, "ca_pem", "The provider's certificate authority, in PEM", {
      hint: old && "The broker does not show the present one. Paste it again.",
    }),
    input(form, "carrier.provider_nsa", "Provider's NSA", { placeholder: `${URN}:nsa` }),
    input(form, "carrier.requester_nsa", "Requester's NSA", {
      hint: "The URN under which the provider knows this broker.",
    }),
    input(form, "carrier.reply_to", "Reply-to URL", {
      type: "url",
      placeholder: "https://broker.example.com:8443/nsi",
      hint: "Where the provider sends its answers. The broker listens on this URL's port.",
    }),
    rowList(form, "attachments", "STPs", { noun: "end", hint: "One for each end of each of its links." }, (row) =>
      stack(
        sideBySide(input(form, `${row}.link`, "Link"), input(form, `${row}.site`, "Site")),
        // The broker names the whole attachment when it objects to an STP.
        input(form, row, "STP", { placeholder: `${URN}:topology:port1?vlan=100` }),
      ),
    ),
    termFields(form, "Between raises there is no circuit."),
  ],
  settings: (form) => ({
    credentials: `${form.need("text", "certificate")}\n${form.need("text", "key")}\n`,
    ca_pem: form.need("text", "ca_pem"),
    attachments: form.rows("attachments").map((row) => ({
      link: form.need("text", `${row}.link`),
      site: form.need("text", `${row}.site`),
      node: form.need("text", row),
    })),
    ...termsOf(form, {
      provider_nsa: form.text("carrier.provider_nsa"),
      requester_nsa: form.text("carrier.requester_nsa"),
      reply_to: form.text("carrier.reply_to"),
    }),
  }),
  values: (old) => ({
    "carrier.provider_nsa": old.carrier?.provider_nsa,
    "carrier.requester_nsa": old.carrier?.requester_nsa,
    "carrier.reply_to": old.carrier?.reply_to,
    ...asRows(
      "attachments",
      old.attachments.map(({ link, site, node }) => ({ ".link": link, ".site": site, "": node })),
    ),
    ...termValues(old),
  }),
};

/** @param {Form} form */
function loginOf(form) {
  const id = form.need("text", "client_id");
  if (id.includes(":")) throw invalid("client_id", "an id has no colon; the secret has a field of its own");
  return `${id}:${form.need("text", "client_secret")}`;
}

/** @param {Form} form */
function connectionsOf(form) {
  const connections = new Map();
  for (const row of form.rows(CONNECTIONS)) {
    const [link, id] = [".link", ".id"].map((key) => form.need("text", row + key).toLowerCase());
    if (connections.has(link)) throw invalid(`${row}.link`, "this link is given twice");
    if (id.match(ID)?.[0] !== id)
      throw invalid(`${row}.id`, "enter a UUID, such as 3a58dd05-f46d-4b1d-a154-2e85c396ea62");
    connections.set(link, id);
  }
  return Object.fromEntries(connections);
}

/** @type {Driver} */
export const FABRIC = {
  name: "Equinix Fabric",
  short: "Fabric",
  hint: "It changes the bandwidth of your connections at Equinix Fabric.",
  url: { placeholder: "https://api.equinix.com", hint: "The root of Equinix's API." },
  fields: (form, old) => [
    fieldGroup(
      form,
      "credentials",
      "Credentials",
      { hint: old ? "The broker never shows these. Enter them again." : "The broker never shows these again." },
      sideBySide(input(form, "client_id", "Client id"), input(form, "client_secret", "Client secret", SECRET)),
    ),
    rowList(form, CONNECTIONS, "Connections", { noun: "connection", hint: "One for each of its links." }, (row) =>
      sideBySide(input(form, `${row}.link`, "Link"), input(form, `${row}.id`, "UUID", { class: "long" })),
    ),
    termFields(form, "A connection rests at the lowest."),
  ],
  settings: (form) => ({ credentials: loginOf(form), ...termsOf(form, { connections: connectionsOf(form) }) }),
  values: (old) => ({
    ...asRows(
      CONNECTIONS,
      Object.entries(old.carrier?.connections ?? {}).map(([link, id]) => ({ ".link": link, ".id": id })),
    ),
    ...termValues(old),
  }),
};
