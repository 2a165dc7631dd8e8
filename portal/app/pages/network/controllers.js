// Registering, changing and removing controllers.
import { change, everything } from "../../core/api.js";
import { invalid } from "../../core/form.js";
import { ask, confirm } from "../../ui/dialog.js";
import { checkbox, disclosure, input, oneOf, sideBySide, textArea } from "../../ui/fields.js";
import { reveal } from "../../ui/secret.js";
import { toast } from "../../ui/toasts.js";

/** @typedef {import("../../core/form.js").Form} Form */
/** @typedef {Api.Schema<"Controller">} Controller */

export const DRIVERS = { webhook: "Webhook", restconf: "RESTCONF" };

const SECRET = { type: "password", autocomplete: "new-password" };
const ATTACHMENT = "north:hq=pe1,ge-0/0/1";

/** @param {Form} form */
function attachmentsOf(form) {
  return form.lines("attachments").map((line) => {
    const [, link, site, node, port] = line.match(/^([^:\s]+):([^=\s]+)\s*=\s*([^,]+?)(?:\s*,\s*(.+))?$/) ?? [];
    if (!link) throw invalid("attachments", `write “${line}” as LINK:SITE=NODE,PORT, such as ${ATTACHMENT}`);
    return { link, site, node, port };
  });
}

/** @param {Form} form */
function settingsOf(form) {
  const isRestconf = form.values.driver === "restconf";
  const milliseconds = (/** @type {string} */ name) => Math.round(1000 * (form.number(name) ?? 0));
  return {
    driver: form.values.driver,
    url: form.need("text", "url"),
    secret: form.text("secret"),
    ca_pem: form.text("ca_pem"),
    lead_time_ms: milliseconds("lead_time_ms"),
    min_interval_ms: milliseconds("min_interval_ms"),
    ...(isRestconf
      ? { credentials: form.need("text", "credentials"), attachments: attachmentsOf(form) }
      : { allow_http: Boolean(form.values.allow_http) }),
  };
}

/** @type {(form: Form, old?: Controller) => View} */
function controllerFields(form, old) {
  const isRestconf = form.values.driver === "restconf";
  const url = form.text("url") ?? "";
  const authority = textArea(form, "ca_pem", "Its certificate authority, in PEM", {
    optional: true,
    hint: old && "The broker does not show the present one. Paste it again, or the system's authorities are trusted.",
  });
  return [
    !old && [
      input(form, "name", "Name"),
      oneOf(form, "driver", "Driver", Object.entries(DRIVERS), {
        hint: isRestconf
          ? "A carrier's IETF network slice service."
          : "A program that answers the broker's signed calls.",
      }),
    ],
    input(form, "url", "URL", { type: "url", placeholder: "https://controller.example.com" }),
    isRestconf
      ? [
          input(form, "credentials", "Credentials", {
            ...SECRET,
            hint: `USER:PASSWORD, or Bearer TOKEN.${old ? " Enter them again." : ""}`,
          }),
          textArea(form, "attachments", "Attachments", {
            hint: `One line for each end of each of its links, such as ${ATTACHMENT}. The port is optional.`,
          }),
        ]
      : /^http:/i.test(url) &&
        checkbox(form, "allow_http", "Allow plain HTTP off loopback", "Its answers can then be forged."),
    input(form, "secret", "Signing secret", {
      ...SECRET,
      optional: true,
      hint: old ? "Leave it empty to keep the present one." : "Leave it empty, and the broker makes one.",
    }),
    sideBySide(
      input(form, "lead_time_ms", "Lead time in seconds", {
        inputmode: "decimal",
        optional: true,
        hint: "How long it needs for a change.",
      }),
      input(form, "min_interval_ms", "Least interval in seconds", {
        inputmode: "decimal",
        optional: true,
        hint: "Between two changes to one allocation.",
      }),
    ),
    // A change would drop the present one, so it is not folded away then.
    old ? /^https:/i.test(url) && authority : disclosure("A private certificate authority", authority),
  ];
}

/** @type {(name: string, form: Form) => Promise<Controller>} */
const save = (name, form) => change("put", "/v1/controllers/{name}", { name }, settingsOf(form));

export const addController = () =>
  ask({
    title: "Add a controller",
    verb: "Add controller",
    initial: { driver: "webhook" },
    fields: (form) => controllerFields(form),
    async run(form) {
      const name = form.need("text", "name").toLowerCase();
      if ((await everything("/v1/controllers")).some((it) => it.name === name))
        throw invalid("name", "there is a controller of this name");
      const { secret, driver } = await save(name, form);
      if (form.text("secret") || driver === "restconf" || !secret) return toast("The controller is added.");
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
      allow_http: old.url.startsWith("http:") && !/^http:\/\/(127\.[\d.]+|localhost|\[::1\])[:/]/.test(old.url),
      lead_time_ms: String(old.lead_time_ms / 1000),
      min_interval_ms: String(old.min_interval_ms / 1000),
      attachments: old.attachments
        .map((it) => `${it.link}:${it.site}=${it.node}${it.port ? `,${it.port}` : ""}`)
        .join("\n"),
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
