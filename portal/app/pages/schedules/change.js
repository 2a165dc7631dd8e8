// Changes a schedule. Only what was edited is sent.
import { call, change, readToEdit } from "../../core/api.js";
import { asQuantity } from "../../core/form.js";
import { endpointOf, moment } from "../../core/format.js";
import { closeDialog, edit } from "../../ui/dialog.js";
import { disclosure, input, sideBySide } from "../../ui/fields.js";
import { labelsField, labelsText } from "../../ui/labels.js";
import { facts } from "../../ui/layout.js";
import { notice } from "../../ui/status.js";
import { toast } from "../../ui/toasts.js";
import { warningsOf } from "../../ui/wording.js";
import { pathOf } from "../transfers/copy-fields.js";
import {
  deletes,
  isBounded,
  optionFields,
  optionsOf,
  optionValues,
  publishingFields,
  rateField,
  savingFields,
} from "../transfers/options.js";
import { copyOf } from "../transfers/review.js";
import { recurrence, runDeadline, timingFields, timingOf, timingValues } from "./recurrence.js";
import { LIMIT, limitField, reviewDeletions, uncheckedField } from "./review.js";

/** @typedef {import("../../core/form.js").Form} Form */

const ROUTE = "/v1/schedules/{id}";
const OPTIONS = Object.keys(optionValues());
/** These change how files are sent, and not which. */
const SAVING = ["options.compress", "options.delta", "options.base", "options.source_base"];

/**
 * The API replaces them all, so those that the form does not have are carried over.
 * @type {(form: Form, old: Api.Schema<"CopyOptions">) => Api.Schema<"CopyOptions">}
 */
function editedOptions(form, old) {
  const options = { ...old, ...optionsOf(form) };
  return {
    ...options,
    filters: form.isEdited("options.filters") ? options.filters : old.filters,
    allow_empty_source: options.delete && old.allow_empty_source,
    max_delete: isBounded(options) ? form.number(LIMIT) : undefined,
  };
}

/** @type {(form: Form, schedule: Api.Schedule) => Api.Schema<"ScheduleChange">} */
function editsOf(form, schedule) {
  const edited = (/** @type {string[]} */ ...names) => names.some((name) => form.isEdited(name)) || undefined;
  const location = (/** @type {"source" | "destination"} */ end) =>
    edited(`${end}.path`) && { endpoint: endpointOf(schedule[end]), path: pathOf(form, end) };
  const { cron, time_zone, within_s = 0, by } = timingOf(form);
  return form.edits(
    { time_zone, max_rate_bps: form.limit("max_rate_bps"), labels: form.labels("labels") },
    {
      source: location("source"),
      destination: location("destination"),
      unchecked: edited("source.path") && form.values.unchecked,
      cron: edited("repeat", "at", "weekday", "cron") && cron,
      ...(edited("due", "within_s", "by") && (by ? { by } : { within_s })),
      options: edited(...OPTIONS, LIMIT) && editedOptions(form, schedule.options ?? {}),
    },
  );
}

/** Whether it would delete other files than before. @type {(form: Form, schedule: Api.Schedule) => boolean} */
const deletesOthers = (form, { options }) =>
  Boolean(options) &&
  ["source.path", "destination.path", ...OPTIONS].some((name) => !SAVING.includes(name) && form.isEdited(name)) &&
  deletes(optionsOf(form));

/** An operator is given neither the paths nor the options. @type {(form: Form, schedule: Api.Schedule) => View} */
const fields = (form, { source, destination, options }) => [
  options &&
    sideBySide(
      input(form, "source.path", "Source path", { hint: `At ${endpointOf(source)}.` }),
      input(form, "destination.path", "Destination path", { hint: `At ${endpointOf(destination)}.` }),
    ),
  form.isEdited("source.path") && uncheckedField(form),
  timingFields(form),
  labelsField(form),
  disclosure("More options", rateField(form), options && optionFields(form), isBounded(options) && limitField(form)),
  options && publishingFields(form),
  options && savingFields(form),
];

/** @param {Api.Schedule} it */
const outcome = (it) => [
  warningsOf(it),
  facts({
    Repeats: `${recurrence(it.cron) ?? it.cron}, ${it.time_zone}`,
    "Next run": it.next_run_at ? moment(it.next_run_at) : "None",
    Deadline: runDeadline(it),
  }),
];

/** @param {string} id */
export const changeSchedule = (id) =>
  edit(
    () => readToEdit(ROUTE, { id }),
    (schedule, unchanged) => ({
      title: "Change this schedule",
      verb: "Change",
      initial: {
        "source.path": schedule.source.path,
        "destination.path": schedule.destination.path,
        ...timingValues(schedule),
        ...optionValues(schedule.options ?? {}),
        [LIMIT]: schedule.options?.max_delete?.toString(),
        max_rate_bps: asQuantity(schedule.max_rate_bps, "rate"),
        labels: labelsText(schedule.labels),
      },
      fields: (form) => fields(form, schedule),
      review: async (form) => [
        outcome(await call("patch", ROUTE, { id, dry_run: true }, editsOf(form, schedule), unchanged)),
        deletesOthers(form, schedule) && notice("warn", "Its runs delete. You are shown what, before it is changed."),
      ],
      async run(form) {
        const edits = editsOf(form, schedule);
        /** @param {Api.Schema<"CopyOptions"> | null} [options] */
        async function save(options) {
          await change("patch", ROUTE, { id }, { ...edits, options }, unchanged);
          closeDialog();
          toast("The schedule is changed.");
        }
        if (!deletesOthers(form, schedule)) return save(edits.options);
        const old = copyOf(schedule);
        const [source, destination] = [edits.source ?? old.source, edits.destination ?? old.destination];
        reviewDeletions({ copy: { source, destination, options: edits.options ?? old.options }, save });
      },
    }),
  );
