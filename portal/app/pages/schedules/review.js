// What a mirror would delete now, and the most that each run of its schedule may.
import { hasEnded } from "../../core/follow.js";
import { useForm } from "../../core/form.js";
import { count, sentence, size } from "../../core/format.js";
import { html } from "../../core/html.js";
import { button } from "../../ui/buttons.js";
import { closeDialog, dialogButtons, openDialog } from "../../ui/dialog.js";
import { formError, formOf, input, submitButton } from "../../ui/fields.js";
import { stats } from "../../ui/layout.js";
import { notice } from "../../ui/status.js";
import { h } from "../../vendor/preact.js";
import { useMeasurement } from "../transfers/measure.js";
import { comparing, failures, placeOf, scanOf } from "../transfers/review.js";

/** @typedef {{request: Api.Schema<"NewSchedule">, create: (request: Api.Schema<"NewSchedule">) => Promise<void>}} Props */

const LIMIT = "options.max_delete";

/** @param {Props & {scan?: Api.Transfer}} props */
function Limit({ request, create, scan }) {
  const deletions = scan?.files_to_delete ?? 0;
  const form = useForm({ [LIMIT]: String(deletions) });
  return formOf(
    form,
    () => create({ ...request, options: { ...request.options, max_delete: form.need("number", LIMIT) } }),
    scan && [
      stats(
        { label: "To delete now", value: count(deletions), note: "Files and directories", tone: deletions && "bad" },
        { label: "To copy now", value: size(scan.size_bytes ?? 0) },
      ),
      failures(scan),
    ],
    input(form, LIMIT, "Most deletions in a run", {
      inputmode: "numeric",
      hint: "Runs do not ask again. One that would delete more deletes nothing, and ends as partial.",
    }),
    formError(form),
    dialogButtons(button("Go back", closeDialog), submitButton(form, "Schedule the mirror", "primary danger")),
  );
}

/** @param {Props} props */
function Review({ request, create }) {
  const { scan, error } = useMeasurement(() => scanOf(request)) ?? {};
  // The source may not exist yet, which is no reason to refuse a schedule.
  return [
    html`<p>From ${placeOf(request.source)} to ${placeOf(request.destination)}.</p>`,
    error && notice("warn", `What it would delete now is not known. ${sentence(error.message)}`),
    error || (scan && hasEnded(scan))
      ? h(Limit, { request, create, scan: error ? undefined : scan })
      : [comparing(scan), dialogButtons(button("Go back", closeDialog))],
  ];
}

/** @param {Props} props */
export const reviewMirror = (props) => openDialog("Schedule this mirror?", h(Review, props));
