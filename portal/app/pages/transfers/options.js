// A copy's options: as a form's fields, in a request, and in words.
import { invalid } from "../../core/form.js";
import { count, duration, inert, plural } from "../../core/format.js";
import { html } from "../../core/html.js";
import { anyOf, checkbox, disclosure, input, quantity, select, sideBySide, textArea } from "../../ui/fields.js";
import { code } from "../../ui/layout.js";

/** @typedef {import("../../core/form.js").Form} Form */
/** @typedef {Api.Schema<"CopyOptions">} Options */

const COMPARE = { size_and_time: "Size and time", checksum: "Checksum", size: "Size", existence: "Name" };
const OVERWRITE = { always: "Always", unless_newer: "Unless it is newer", never: "Never" };
const LINKS = { keep: "Copy them as links", outside: "Follow those that point outside", follow: "Follow them all" };
/** @type {["owner" | "acls" | "xattrs", string][]} */
const METADATA = [
  ["owner", "Owner and group"],
  ["acls", "ACLs"],
  ["xattrs", "Extended attributes"],
];

/** Whether `max_delete` holds for it. @type {(options?: Options | null) => boolean} */
export const isBounded = (options) => Boolean(options?.delete || options?.replace);
/** @type {typeof isBounded} */
export const deletes = (options) => isBounded(options) || Boolean(options?.keep);

/** @param {Api.Schema<"Filter">} filter */
const asLine = (filter) =>
  "include" in filter ? `+ ${filter.include}` : filter.exclude.replace(/^[+-] /, (sign) => `- ${sign}`);
/** @param {string} line */
const asFilter = (line) => (line.startsWith("+ ") ? { include: line.slice(2) } : { exclude: line.replace(/^- /, "") });

/** @param {Options} [options] */
export const optionValues = (options = {}) => ({
  "options.compare": options.compare ?? "size_and_time",
  "options.overwrite": options.overwrite ?? "always",
  "options.filters": options.filters?.map(asLine).join("\n"),
  "options.delete": Boolean(options.delete),
  "options.metadata": METADATA.map(([name]) => name).filter((name) => options[name]),
  "options.atomic": Boolean(options.atomic),
  "options.replace": Boolean(options.replace),
  "options.keep": options.keep?.toString(),
  "options.latest": options.latest,
  "options.markers": options.markers?.join("\n"),
  "options.links": options.links ?? "keep",
  "options.chmod": options.chmod,
  "options.chown": options.chown,
  "options.compress": options.compress !== "off",
  "options.delta": options.delta !== "off",
  "options.base": options.base,
  "options.source_base": options.source_base,
});

/** @param {Form} form */
export const rateField = (form) => quantity(form, "max_rate_bps", "Rate limit", "Gbit/s", { optional: true });

/** @param {Form} form */
export const optionFields = (form) => [
  sideBySide(
    select(form, "options.compare", "Skip a file with the same", Object.entries(COMPARE)),
    select(form, "options.overwrite", "Replace a file that differs", Object.entries(OVERWRITE)),
  ),
  textArea(form, "options.filters", "Leave out", {
    optional: true,
    hint: "One pattern on each line, such as *.tmp or logs/. A line such as “+ *.tar” takes its files instead. The first match decides, and if the last line takes, the rest is left out.",
  }),
  checkbox(form, "options.delete", "Mirror", "Deletes what the source does not have. You are shown how much first."),
  anyOf(form, "options.metadata", "Also keep", METADATA, {
    hint: "Each works only where the destination's agent allows it, with --allow-metadata.",
  }),
];

/** @param {Form} form */
const atomicFields = (form) => [
  checkbox(form, "options.replace", "Replace", "Swaps a destination that differs for the new one, in one step."),
  sideBySide(
    input(form, "options.keep", "Versions to keep", {
      optional: true,
      inputmode: "numeric",
      hint: "Deletes the oldest that were published beside it with this option.",
    }),
    input(form, "options.latest", "Link to the newest", {
      optional: true,
      placeholder: "latest",
      hint: "A symbolic link of this name, beside the destination.",
    }),
  ),
];

/** @param {Form} form */
export const publishingFields = (form) =>
  disclosure(
    "Publishing",
    checkbox(form, "options.atomic", "Atomic", "The destination appears only when it is complete."),
    form.values["options.atomic"] && atomicFields(form),
    textArea(form, "options.markers", "Place last", {
      optional: true,
      rows: 2,
      hint: "One pattern on each line. These files come only if nothing in their directory failed, as _SUCCESS does.",
    }),
    select(form, "options.links", "Symbolic links", Object.entries(LINKS), {
      hint: "A link that is followed arrives as what it leads to.",
    }),
    sideBySide(
      input(form, "options.chmod", "Change modes to", { optional: true, hint: "Such as 644, a+rX or D750,F640." }),
      input(form, "options.chown", "Change the owner to", {
        optional: true,
        hint: "USER or USER:GROUP. Its agent needs --allow-metadata owner.",
      }),
    ),
  );

/** @type {(form: Form, browseButton?: (end: "source" | "destination", name: string, of: string) => View) => View} */
export const savingFields = (form, browseButton) =>
  disclosure(
    "Sending less",
    checkbox(form, "options.compress", "Compression", "Only where it is worth it, and no slower."),
    checkbox(form, "options.delta", "Deltas", "Sends only what differs in a changed file, except to an inbox."),
    form.values["options.delta"] && [
      input(form, "options.base", "Base at the destination", {
        optional: true,
        hint: "An earlier version, such as the last checkpoint. Only what differs from it is sent.",
        after: browseButton?.("destination", "options.base", "the base at the destination"),
      }),
      input(form, "options.source_base", "Base at the source", {
        optional: true,
        hint: "The same version, if it is neither at the same path nor beside the source.",
        after: browseButton?.("source", "options.source_base", "the base at the source"),
      }),
    ],
  );

/** @type {(form: Form) => Options} */
export function optionsOf(form) {
  const value = (/** @type {string} */ name) => form.values[`options.${name}`];
  const [atomic, delta] = [value("atomic"), value("delta")];
  // Not trimmed, since a name may end with a space.
  const base = (/** @type {string} */ name) => (delta && form.text(`options.${name}`) ? value(name) : undefined);
  if (atomic && value("delete"))
    throw invalid("options.atomic", "an atomic copy cannot be a mirror too: tick “Replace” in place of “Mirror”");
  return {
    compare: value("compare"),
    overwrite: value("overwrite"),
    filters: form.lines("options.filters").map(asFilter),
    delete: value("delete"),
    ...Object.fromEntries(METADATA.map(([name]) => [name, value("metadata").includes(name)])),
    atomic,
    replace: atomic && value("replace"),
    keep: atomic ? form.number("options.keep") : undefined,
    latest: atomic ? form.text("options.latest") : undefined,
    markers: form.lines("options.markers"),
    links: value("links"),
    chmod: form.text("options.chmod"),
    chown: form.text("options.chown"),
    compress: value("compress") ? "auto" : "off",
    delta: delta ? "auto" : "off",
    base: base("base"),
    source_base: base("source_base"),
  };
}

/** @param {string | null | undefined} text */
const literal = (text) => text && code(inert(text));

/** @param {Api.Schema<"Filter">} filter */
const filterLine = (filter) =>
  html`<div>${"include" in filter ? ["Takes ", literal(filter.include)] : ["Leaves out ", literal(filter.exclude)]}</div>`;

/**
 * For a task's details. An operator is not given the options.
 * @type {(task: {options?: Options | null, has_file_list?: boolean, verify?: boolean}) => Record<string, View>}
 */
export function optionFacts({ options, has_file_list, verify }) {
  if (!options) return { Kind: verify && "Verification only" };
  const { filters = [], markers = [], links = "keep", keep, min_age_s, max_delete } = options;
  const atomic = options.replace ? "Atomic copy that replaces" : "Atomic copy";
  return {
    Kind: verify ? "Verification only" : options.delete ? "Mirror" : options.atomic ? atomic : "Copy",
    "Most deletions in a run": max_delete != null && max_delete < Number.MAX_SAFE_INTEGER && count(max_delete),
    Filters: filters.length > 0 && filters.map(filterLine),
    "Only the files in": has_file_list ? "A list that came with the request" : literal(options.files_from),
    "Only files older than": min_age_s && duration(min_age_s),
    "Compared by": !verify && COMPARE[options.compare ?? "size_and_time"],
    "Replaces a file": !verify && OVERWRITE[options.overwrite ?? "always"],
    Keeps: keep && plural(keep, "version"),
    "Link to the newest": literal(options.latest),
    "Placed last": markers.length > 0 && markers.map((marker) => html`<div>${literal(marker)}</div>`),
    "Symbolic links": links !== "keep" && LINKS[links],
    Modes: literal(options.chmod),
    Owner: literal(options.chown),
    Compression: options.compress === "off" && "Off",
    Deltas: options.delta === "off" && "Off",
    "Base at the destination": literal(options.base),
    "Base at the source": literal(options.source_base),
    "Also keeps": METADATA.filter(([name]) => options[name])
      .map(([, label]) => label)
      .join(", "),
  };
}
