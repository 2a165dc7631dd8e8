import { PathCharts } from "../../charts/path-charts.js";
import { call, change, readToEdit } from "../../core/api.js";
import { hasEnded, useTask } from "../../core/follow.js";
import { asLocalTime, asQuantity } from "../../core/form.js";
import { delay, journey, moment, money, ms, rate, size } from "../../core/format.js";
import { isOperator, may, mayCreate } from "../../core/permissions.js";
import { button } from "../../ui/buttons.js";
import { edit } from "../../ui/dialog.js";
import { labelLinks } from "../../ui/labels.js";
import { card, code, columns, facts, link, page, stats } from "../../ui/layout.js";
import { limitList, quoteLimits } from "../../ui/limits.js";
import { loaded } from "../../ui/states.js";
import { notice, taskBadges } from "../../ui/status.js";
import { explanation, warningsOf } from "../../ui/wording.js";
import { h } from "../../vendor/preact.js";
import { cancelButton, History, pathsTable, pauseButton, taskNotices } from "../tasks.js";
import { deadlineFields, deadlineOf, valuesFor } from "./deadline.js";
import { filesCard } from "./files.js";
import { optionFacts, rateField } from "./options.js";
import { dryRunOutlook, Outlook } from "./outlook.js";
import { copyOf, refusedRequest, runAgain, secondsGiven } from "./review.js";

/** @param {import("../../core/form.js").Form} form */
function editsOf(form) {
  const retimed = ["due", "deadline", "within_s"].some((name) => form.isEdited(name));
  return form.edits({ max_rate_bps: form.limit("max_rate_bps") }, retimed ? deadlineOf(form) : {});
}

/** @type {(before: Api.Transfer, after: Api.Transfer) => View} */
const outcome = (before, { deadline, quote, reservation_id }) => [
  stats(
    { label: "New deadline", value: deadline ? moment(deadline) : "None" },
    quote?.price && {
      label: "New price",
      value: money(quote.price),
      note: before.quote?.price && `It is ${money(before.quote.price)} now`,
    },
  ),
  !quote && !reservation_id && notice("warn", "It is still being measured, and will be priced by these terms."),
  quote && quoteLimits(quote),
];

/** @param {string} id */
const changeTerms = (id) =>
  edit(
    () => readToEdit("/v1/transfers/{id}", { id }),
    (transfer, unchanged) => ({
      title: "Change the deadline or the rate limit",
      verb: "Change",
      initial: {
        due: transfer.deadline ? "by" : "none",
        deadline: asLocalTime(transfer.deadline),
        max_rate_bps: asQuantity(transfer.max_rate_bps, "rate"),
      },
      fields: (form) => [deadlineFields(form, !transfer.deadline), !transfer.reservation_id && rateField(form)],
      adopt: valuesFor,
      review: async (form) =>
        outcome(transfer, await call("patch", "/v1/transfers/{id}", { id, dry_run: true }, editsOf(form), unchanged)),
      run: (form) => change("patch", "/v1/transfers/{id}", { id }, editsOf(form), unchanged),
      done: "The transfer is changed.",
    }),
  );

/** @type {(transfer: Api.Transfer, refused: Api.Refusal) => View} */
function refusedTransfer(transfer, refused) {
  const { deadline, start, size_bytes, reservation_id } = transfer;
  const request = {
    ...copyOf(transfer),
    // A deadline that has passed since is replaced by the time that it allowed.
    ...(deadline && ms(deadline) < Date.now() ? { within_s: secondsGiven(transfer) } : { deadline }),
    // What starts now is measured afresh.
    ...(start && ms(start) > Date.now() && { start, size_bytes }),
    reservation_id,
  };
  // The broker does not give a list of files back.
  return refusedRequest(request, refused, mayCreate("transfers") && !transfer.has_file_list && !transfer.dry_run);
}

/** @param {Api.Transfer} transfer */
function actions(transfer) {
  const { id } = transfer;
  if (hasEnded(transfer))
    return (
      mayCreate("transfers") && button("Run again", () => runAgain(transfer), { icon: "rotate-cw", kind: "primary" })
    );
  return (
    may("member", "transfers") && [
      pauseButton("transfer", transfer),
      !transfer.verify && button("Change deadline", () => changeTerms(id), { icon: "pencil" }),
      cancelButton("transfer", id, "Files that have arrived stay. Its bandwidth is given back."),
    ]
  );
}

/** @param {Api.Transfer} transfer */
function limitsCard(transfer) {
  const { quote } = transfer;
  const current = !hasEnded(transfer) && transfer.rate_limit;
  const quoted = quote && (quote.limits?.length || quote.assumptions.length) ? quote : null;
  return (
    (current || quoted) &&
    card(
      "Limits",
      current && limitList("What limits its rate now", [current]),
      quoted && quoteLimits(quoted, "What limited its finish when it was quoted"),
    )
  );
}

/** @param {Api.Transfer} it */
const details = (it) =>
  facts({
    Id: code(it.id),
    Tenant: isOperator() && link(it.tenant, `/tenants/${it.tenant}`),
    Labels: labelLinks(it.labels, "/transfers"),
    Submitted: moment(it.created_at, true),
    "Starts at": it.start && moment(it.start),
    ...optionFacts(it),
    "Rate limit": it.max_rate_bps && rate(it.max_rate_bps),
    "Longest stall": it.longest_stall_us && delay(it.longest_stall_us),
    "Saved by compression": it.savings?.compression_bytes && size(it.savings.compression_bytes),
    "Saved by deltas": it.savings?.delta_bytes && size(it.savings.delta_bytes),
    "Sent again": it.resent_bytes && size(it.resent_bytes),
    "Run of": it.schedule_id && link("A schedule", `/schedules/${it.schedule_id}`),
    "Carried by": it.reservation_id && link("A reservation", `/reservations/${it.reservation_id}`),
  });

/** @type {(transfer: Api.Transfer, events: Api.Event[]) => View} */
function sections(transfer, events) {
  const { dry_run, reservation_id, paths, files } = transfer;
  if (dry_run) return [dryRunOutlook(transfer), filesCard(transfer), limitsCard(transfer)];
  return [
    h(Outlook, { transfer }),
    files.failed > 0 && filesCard(transfer),
    !reservation_id && h(PathCharts, { task: transfer, paths, events }),
    files.failed === 0 && filesCard(transfer),
    limitsCard(transfer),
    paths.length > 0 && card("Paths", pathsTable(paths, hasEnded(transfer))),
  ];
}

/** @param {{id: string}} props */
export function TransferPage({ id }) {
  const task = useTask("transfer", id);
  const { data, events } = task;
  return page(
    {
      title: data ? journey(data) : "Transfer",
      parent: ["Transfers", "/transfers"],
      badges: data && taskBadges(data),
      actions: data && actions(data),
    },
    loaded(task, (transfer) => [
      taskNotices(transfer, task.interrupted),
      transfer.error && explanation("bad", transfer.error.detail),
      warningsOf(transfer),
      transfer.refusal ? refusedTransfer(transfer, transfer.refusal) : sections(transfer, events),
      columns(h(History, { events }), card("Details", details(transfer))),
    ]),
  );
}
