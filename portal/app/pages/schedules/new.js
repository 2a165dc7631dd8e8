import { call, change } from "../../core/api.js";
import { draft, useForm } from "../../core/form.js";
import { money } from "../../core/format.js";
import { html } from "../../core/html.js";
import { go } from "../../core/location.js";
import { button } from "../../ui/buttons.js";
import { ask } from "../../ui/dialog.js";
import { disclosure, formError, formOf, quantity, submitButton } from "../../ui/fields.js";
import { labelsField } from "../../ui/labels.js";
import { aside, card, columns, page, stack, stats } from "../../ui/layout.js";
import { refusal } from "../../ui/refusal.js";
import { trial } from "../../ui/states.js";
import { notice } from "../../ui/status.js";
import { warningsOf } from "../../ui/wording.js";
import { h } from "../../vendor/preact.js";
import {
  browsableSavingFields,
  copyRequest,
  endpointsOf,
  initialCopy,
  usePlaces,
  useRouteFields,
} from "../transfers/copy-fields.js";
import { useFormMeasurement } from "../transfers/form-measure.js";
import { finished } from "../transfers/measure.js";
import { deletes, optionFields, publishingFields, rateField } from "../transfers/options.js";
import { cautions, describe } from "../transfers/rehearsal.js";
import { volumeOf } from "../transfers/review.js";
import { monthStat, useMonth } from "./cost.js";
import { timingFields, timingOf, timingValues } from "./recurrence.js";
import { reviewDeletions, uncheckedField } from "./review.js";

/** @typedef {import("../../core/form.js").Form} Form */

/** @param {Api.Schema<"NewSchedule">} request */
const create = async (request) => go(`/schedules/${(await change("post", "/v1/schedules", {}, request)).id}`);

/** @param {Form} form */
const termsOf = (form) => ({ ...timingOf(form), max_rate_bps: form.number("max_rate_bps") });

/**
 * It is checked first, so that an objection is shown beside its field and a doubt before anything is stored.
 * @param {Form} form
 */
async function submit(form) {
  const { unchecked } = form.values;
  const request = { ...copyRequest(form), ...termsOf(form), labels: form.labels("labels"), unchecked };
  const checked = await call("post", "/v1/schedules", {}, { ...request, dry_run: true });
  if (deletes(request.options))
    return reviewDeletions({ copy: request, checked, save: (options) => create({ ...request, options }) });
  if (!checked.warnings?.length) return create(request);
  ask({
    title: "Create this schedule?",
    verb: "Create it anyway",
    fields: () => warningsOf(checked),
    run: () => create(request),
  });
}

/** @param {Api.Schema<"Offer">} offer */
function cost(offer) {
  const { quote, refusal: refused } = offer;
  if (refused) return refusal({ ...refused, alternatives: [] }, false);
  return quote?.price
    ? stats({ label: "Each run", value: money(quote.price) }, monthStat(offer))
    : notice("good", "A run of this size fits now.");
}

/** @param {{form: Form}} props */
function Cost({ form }) {
  const size_bytes = draft(() => form.number("size_bytes")) || undefined;
  const { measurement, measureAgain } = useFormMeasurement(form, !size_bytes);
  const scanned = finished(measurement);
  const request = draft(() => ({ ...endpointsOf(form), ...termsOf(form), ...volumeOf({ size_bytes }, scanned) }));
  const priced = request?.size_bytes ? { ...request, size_bytes: request.size_bytes } : null;
  const offer = useMonth(priced);
  const rehearse = () =>
    form.submit(async () => {
      copyRequest(form);
      form.set({ size_bytes: "" });
      measureAgain();
    });
  const hint = measurement
    ? describe(measurement)
    : `An estimate${form.values.destination_count > 1 ? " for one destination" : ""}, or what a dry run finds for the first run.`;
  return card(
    "Cost",
    quantity(form, "size_bytes", "Size of a run", "GB", {
      optional: true,
      placeholder: scanned ? "As measured" : "",
      hint: html`<span role="status">${hint}</span>`,
      after: button("Dry run", rehearse),
    }),
    cautions(scanned),
    priced && trial(offer, cost),
  );
}

/** @param {{places: import("../transfers/copy-fields.js").Place[]}} props */
function ScheduleForm({ places }) {
  const time_zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const form = useForm({ ...initialCopy(places), ...timingValues({ cron: "0 2 * * *", time_zone }) });
  return formOf(
    form,
    () => submit(form),
    columns(
      stack(
        card(
          "What",
          useRouteFields(form, places),
          uncheckedField(form),
          labelsField(form),
          disclosure("More options", rateField(form), optionFields(form)),
          publishingFields(form),
          browsableSavingFields(form, places),
        ),
      ),
      aside(
        card("When", timingFields(form)),
        h(Cost, { form }),
        formError(form),
        submitButton(form, "Create schedule", "primary large"),
      ),
    ),
  );
}

export function NewSchedule() {
  return page(
    { title: "New schedule", parent: ["Schedules", "/schedules"] },
    usePlaces((places) => h(ScheduleForm, { places })),
  );
}
