// One more run of a schedule: for real, or as a dry run.
import { call, change } from "../../core/api.js";
import { useForm } from "../../core/form.js";
import { count, moment, money } from "../../core/format.js";
import { go } from "../../core/location.js";
import { button } from "../../ui/buttons.js";
import { closeDialog, dialogButtons, openDialog } from "../../ui/dialog.js";
import { formError, formOf, submitButton } from "../../ui/fields.js";
import { link, stats } from "../../ui/layout.js";
import { refusal } from "../../ui/refusal.js";
import { explanation } from "../../ui/wording.js";
import { h } from "../../vendor/preact.js";
import { finished, useMeasurement } from "../transfers/measure.js";
import { deletes } from "../transfers/options.js";
import { cautions, comparing, copyStat, deletedNames, deletionStat } from "../transfers/rehearsal.js";
import { monthStat, useMonthOf } from "./cost.js";

const ROUTE = "/v1/schedules/{id}/run";

/** @param {{schedule: Api.Schedule, forReal: boolean}} props */
function Run({ schedule, forReal }) {
  const { id } = schedule;
  const form = useForm({});
  const measurement = useMeasurement(() => call("post", ROUTE, { id, dry_run: true }));
  const [scan, error] = [finished(measurement), measurement?.error];
  const month = useMonthOf(schedule, forReal ? null : scan?.size_bytes, scan?.files_to_copy);
  const ready = forReal && scan && !scan.refusal;
  async function submit() {
    if (ready) go(`/transfers/${(await change("post", ROUTE, { id })).id}`);
  }
  /** @param {Api.Transfer} scan */
  const findings = (scan) => [
    cautions(scan),
    stats(
      deletes(scan.options) && deletionStat(scan),
      copyStat(scan),
      scan.quote?.price && { label: "Price", value: money(scan.quote.price) },
      forReal ? scan.deadline && { label: "Deadline", value: moment(scan.deadline) } : monthStat(month),
    ),
    deletedNames(scan),
    forReal &&
      deletes(scan.options) &&
      explanation("warn", "deleting cannot be undone. The schedule's own limits hold for this run, and not this count"),
    scan.refusal && refusal({ ...scan.refusal, alternatives: [] }, false),
    !forReal && link("Open this dry run, with each file's result", `/transfers/${scan.id}`),
  ];
  return formOf(
    form,
    submit,
    error ? explanation("bad", error.message) : scan ? findings(scan) : comparing(measurement?.scan),
    formError(form),
    dialogButtons(
      button(forReal ? "Go back" : "Done", closeDialog),
      ready &&
        (scan.files_to_delete
          ? submitButton(form, `Run and delete ${count(scan.files_to_delete)}`, "primary danger")
          : submitButton(form, "Run")),
    ),
  );
}

/** @param {Api.Schedule} schedule */
export const dryRun = (schedule) => openDialog("What a run would do now", h(Run, { schedule, forReal: false }));
/** @param {Api.Schedule} schedule */
export const runNow = (schedule) => openDialog("Run this schedule now?", h(Run, { schedule, forReal: true }));
