// Changes a schedule. Only what was edited is sent.
import { call, change, readToEdit } from "../../core/api.js";
import { asQuantity } from "../../core/form.js";
import { destinationsOf, endpointOf, moment } from "../../core/format.js";
import { closeDialog, edit } from "../../ui/dialog.js";
import { disclosure, input, sideBySide } from "../../ui/fields.js";
import { labelsField, labelsText } from "../../ui/labels.js";
import { facts } from "../../ui/layout.js";
import { notice } from "../../ui/status.js";
import { toast } from "../../ui/toasts.js";
import { warningsOf } from "../../ui/wording.js";
import { endsFor, oneOrSeveral, pathOf } from "../transfers/copy-fields.js";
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
 * Each destination, with its name in the form.
 * @param {Api.Schedule} schedule
 */
function destinationsIn(schedule) {
  const places = destinationsOf(schedule);
  return endsFor(places.length).map((end, index) => ({ end, place: places[index] }));
}

/** @type {(form: Form, schedule: Api.Schedule) => boolean} */
const isMoved = (form, schedule) => destinationsIn(schedule).some(({ end }) => form.isEdited(`${end}.path`));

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
  /** @param {{end: string, place: Api.Schema<"Place">}} at */
  const location = ({ end, place }) => ({ endpoint: endpointOf(place), path: pathOf(form, end) });
  const { cron, time_zone, within_s = 0, by } = timingOf(form);
  return form.edits(
    { time_zone, max_rate_bps: form.limit("max_rate_bps"), labels: form.labels("labels") },
    {
      source: edited("source.path") && location({ end: "source", place: schedule.source }),
      ...(isMoved(form, schedule) && oneOrSeveral(destinationsIn(schedule).map(location))),
      unchecked: edited("source.path") && form.values.unchecked,
      cron: edited("repeat", "at", "weekday", "cron") && cron,
      ...(edited("due", "within_s", "by") && (by ? { by } : { within_s })),
      options: edited(...OPTIONS, LIMIT) && editedOptions(form, schedule.options ?? {}),
    },
  );
}

/** Whether it would delete other files than before. @type {(form: Form, schedule: Api.Schedule) => boolean} */
const deletesOthers = (form, schedule) =>
  Boolean(schedule.options) &&
  (isMoved(form, schedule) ||
    ["source.path", ...OPTIONS].some((name) => !SAVING.includes(name) && form.isEdited(name))) &&
  deletes(optionsOf(form));

/** @type {(form: Form, schedule: Api.Schedule) => View} */
function pathFields(form, schedule) {
  const source = input(form, "source.path", "Source path", { hint: `At ${endpointOf(schedule.source)}.` });
  const destinations = destinationsIn(schedule).map(({ end, place }, _, all) =>
    all.length === 1
      ? input(form, `${end}.path`, "Destination path", { hint: `At ${endpointOf(place)}.` })
      : input(form, `${end}.path`, `Path at ${endpointOf(place)}`),
  );
  return destinations.length === 1 ? sideBySide(source, destinations) : [source, sideBySide(destinations)];
}

/** An operator is given neither the paths nor the options. @type {(form: Form, schedule: Api.Schedule) => View} */
const fields = (form, schedule) => [
  schedule.options && pathFields(form, schedule),
  form.isEdited("source.path") && uncheckedField(form),
  timingFields(form),
  labelsField(form),
  disclosure(
    "More options",
    rateField(form),
    schedule.options && optionFields(form),
    isBounded(schedule.options) && limitField(form, schedule),
  ),
  schedule.options && publishingFields(form),
  schedule.options && savingFields(form),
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
        ...Object.fromEntries(destinationsIn(schedule).map(({ end, place }) => [`${end}.path`, place.path])),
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
        const destinations = oneOrSeveral(destinationsOf(isMoved(form, schedule) ? edits : old));
        const ends = { source: edits.source ?? old.source, ...destinations, via: old.via };
        reviewDeletions({ copy: { ...ends, options: edits.options ?? old.options }, save });
      },
    }),
  );
