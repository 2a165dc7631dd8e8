// Registering, changing and removing controllers.
import { change, everything } from "../../core/api.js";
import { asQuantity, invalid } from "../../core/form.js";
import { ask, confirm } from "../../ui/dialog.js";
import { checkbox, disclosure, input, oneOf, quantity, SECRET, sideBySide, textArea } from "../../ui/fields.js";
import { reveal } from "../../ui/secret.js";
import { toast } from "../../ui/toasts.js";
import { BLANK_ROWS, FABRIC, NSI } from "./carrier-forms.js";

/** @typedef {import("../../core/form.js").Form} Form */
/** @typedef {Api.Schema<"Controller">} Controller */
/** @typedef {import("./carrier-forms.js").Driver} Driver */

const ATTACHMENT = "north:hq=pe1,ge-0/0/1";

/** @param {Form} form */
function attachmentsOf(form) {
  return form.lines("attachments").map((line) => {
    const [, link, site, node, port] = line.match(/^([^:\s]+):([^=\s]+)\s*=\s*([^,]+?)(?:\s*,\s*(.+))?$/) ?? [];
    if (!link) throw invalid("attachments", `write “${line}” as LINK:SITE=NODE,PORT, such as ${ATTACHMENT}`);
    return { link, site, node, port };
  });
}

/** @type {(form: Form, old?: Controller) => View} */
function authorityField(form, old) {
  const authority = textArea(form, "ca_pem", "Its certificate authority, in PEM", {
    optional: true,
    hint: old && "The broker does not show the present one. Paste it again, or the system's authorities are trusted.",
  });
  // A change would drop the present one, so it is not folded away then.
  return old
    ? /^https:/i.test(form.text("url") ?? "") && authority
    : disclosure("A private certificate authority", authority);
}

/** @type {(form: Form, old?: Controller) => View} */
const allocatorFields = (form, old) => [
  input(form, "secret", "Signing secret", {
    ...SECRET,
    optional: true,
    hint: old ? "Leave it empty to keep the present one." : "Leave it empty, and the broker makes one.",
  }),
  sideBySide(
    quantity(form, "lead_time_ms", "Lead time", "seconds", {
      optional: true,
      hint: "How long it needs for a change.",
    }),
    quantity(form, "min_interval_ms", "Least interval", "seconds", {
      optional: true,
      hint: "Between two changes to one allocation.",
    }),
  ),
];

/** @param {Form} form */
const allocatorSettings = (form) => ({
  secret: form.text("secret"),
  lead_time_ms: form.number("lead_time_ms", 1000) ?? 0,
  min_interval_ms: form.number("min_interval_ms", 1000) ?? 0,
});

/** @type {Driver} */
const WEBHOOK = {
  name: "Webhook",
  hint: "A program that answers the broker's signed calls.",
  url: { placeholder: "https://controller.example.com" },
  fields: (form, old) => [
    /^http:/i.test(form.text("url") ?? "") &&
      checkbox(form, "allow_http", "Allow plain HTTP off loopback", "Its answers can then be forged."),
    allocatorFields(form, old),
  ],
  settings: (form) => ({ allow_http: Boolean(form.values.allow_http), ...allocatorSettings(form) }),
  values: ({ url }) => ({
    allow_http: url.startsWith("http:") && !/^http:\/\/(127\.[\d.]+|localhost|\[::1\])[:/]/.test(url),
  }),
};

/** @type {Driver} */
const RESTCONF = {
  name: "RESTCONF",
  hint: "A carrier's IETF network slice service.",
  url: { placeholder: "https://controller.example.com/restconf" },
  fields: (form, old) => [
    input(form, "credentials", "Credentials", {
      ...SECRET,
      hint: `USER:PASSWORD, or Bearer TOKEN.${old ? " Enter them again." : ""}`,
    }),
    textArea(form, "attachments", "Attachments", {
      hint: `One line for each end of each of its links, such as ${ATTACHMENT}. The port is optional.`,
    }),
    allocatorFields(form, old),
  ],
  settings: (form) => ({
    credentials: form.need("text", "credentials"),
    attachments: attachmentsOf(form),
    ...allocatorSettings(form),
  }),
  values: ({ attachments }) => ({
    attachments: attachments.map((it) => `${it.link}:${it.site}=${it.node}${it.port ? `,${it.port}` : ""}`).join("\n"),
  }),
};

/** @type {Record<Controller["driver"], Driver>} */
export const DRIVERS = { webhook: WEBHOOK, restconf: RESTCONF, nsi: NSI, fabric: FABRIC };

/** @param {Form} form */
const driverOf = (form) => DRIVERS[/** @type {Controller["driver"]} */ (form.values.driver)];

/** @param {Form} form */
const settingsOf = (form) => ({
  driver: form.values.driver,
  url: form.need("text", "url"),
  ca_pem: form.text("ca_pem"),
  ...driverOf(form).settings(form),
});

/** @type {(form: Form, old?: Controller) => View} */
function controllerFields(form, old) {
  const driver = driverOf(form);
  /** @type {[string, string][]} */
  const choices = Object.entries(DRIVERS).map(([kind, { name, short = name }]) => [kind, short]);
  return [
    !old && [input(form, "name", "Name"), oneOf(form, "driver", "Driver", choices, { hint: driver.hint })],
    input(form, "url", "URL", { type: "url", ...driver.url }),
    driver.fields(form, old),
    !form.shown.has("ca_pem") && authorityField(form, old),
  ];
}

/** @type {(name: string, form: Form) => Promise<Controller>} */
const save = (name, form) => change("put", "/v1/controllers/{name}", { name }, settingsOf(form));

export const addController = () =>
  ask({
    title: "Add a controller",
    verb: "Add controller",
    initial: { driver: "webhook", ...BLANK_ROWS },
    fields: (form) => controllerFields(form),
    async run(form) {
      const name = form.need("text", "name").toLowerCase();
      if ((await everything("/v1/controllers")).some((it) => it.name === name))
        throw invalid("name", "there is a controller of this name");
      const { secret, driver } = await save(name, form);
      if (form.text("secret") || driver !== "webhook" || !secret) return toast("The controller is added.");
      reveal({
        title: `The secret of ${name}`,
        secret: ["secret", secret],
        text: "Give it to the controller, which checks the broker's calls with it. Then choose the controller for its links.",
      });
    },
  });

/** @param {Controller} old */
export const changeController = (old) =>
  ask({
    title: `Change the controller ${old.name}`,
    verb: "Change controller",
    initial: {
      driver: old.driver,
      url: old.url,
      lead_time_ms: asQuantity(old.lead_time_ms / 1000, "duration"),
      min_interval_ms: asQuantity(old.min_interval_ms / 1000, "duration"),
      ...DRIVERS[old.driver].values(old),
    },
    fields: (form) => controllerFields(form, old),
    run: (form) => save(old.name, form),
    done: "The controller is changed.",
  });

/** @param {Controller} controller */
export const removeController = ({ name }) =>
  confirm({
    title: `Remove the controller ${name}?`,
    text: "This works only while no link names it, and it holds no bandwidth.",
    verb: "Remove controller",
    run: () => change("delete", "/v1/controllers/{name}", { name }),
    done: "The controller is removed.",
  });
