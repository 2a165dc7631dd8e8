import { change } from "../../core/api.js";
import { useForm } from "../../core/form.js";
import { go } from "../../core/location.js";
import { disclosure, formError, formOf, quantity, submitButton } from "../../ui/fields.js";
import { aside, card, columns, page } from "../../ui/layout.js";
import { h } from "../../vendor/preact.js";
import { copyRequest, initialCopy, locationFields, optionFields, usePlaces } from "../transfers/copy-fields.js";
import { cronOf, initialRecurrence, recurrenceFields } from "./recurrence.js";
import { reviewMirror } from "./review.js";

/** @param {Api.Schema<"NewSchedule">} request */
const create = async (request) => go(`/schedules/${(await change("post", "/v1/schedules", {}, request)).id}`);

/** @param {{places: import("../transfers/copy-fields.js").Place[]}} props */
function ScheduleForm({ places }) {
  const form = useForm({ ...initialCopy(places), ...initialRecurrence() });
  async function submit() {
    const request = {
      ...copyRequest(form),
      cron: cronOf(form),
      time_zone: form.values.time_zone,
      within_s: form.number("within_s"),
      max_rate_bps: form.number("max_rate_bps"),
    };
    return request.options.delete ? reviewMirror({ request, create }) : create(request);
  }
  const hint =
    "Counted from each run's time. Room is booked ahead for what earlier runs suggest, but a run is admitted only when its time comes.";
  return formOf(
    form,
    submit,
    columns(
      card(
        "What",
        locationFields(form, places, "source"),
        locationFields(form, places, "destination"),
        disclosure("More options", optionFields(form)),
      ),
      aside(
        card(
          "When",
          recurrenceFields(form),
          quantity(form, "within_s", "Finish within", "hours", { optional: true, hint }),
        ),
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
