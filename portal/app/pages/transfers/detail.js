import { PathCharts } from "../../charts/path-charts.js";
import { call, change, readToEdit } from "../../core/api.js";
import { hasEnded, useTask } from "../../core/follow.js";
import { asLocalTime, asQuantity } from "../../core/form.js";
import { count, delay, journey, moment, money, ms, rate, sentence, size, words } from "../../core/format.js";
import { isOperator, may, mayCreate } from "../../core/permissions.js";
import { button } from "../../ui/buttons.js";
import { edit } from "../../ui/dialog.js";
import { quantity } from "../../ui/fields.js";
import { card, code, columns, facts, link, page, stats } from "../../ui/layout.js";
import { limitList, quoteLimits } from "../../ui/limits.js";
import { loaded } from "../../ui/states.js";
import { notice, taskBadges } from "../../ui/status.js";
import { h } from "../../vendor/preact.js";
import { cancelButton, History, pathsTable, pauseButton, taskNotices } from "../tasks.js";
import { metadataOf } from "./copy-fields.js";
import { deadlineFields, deadlineOf, valuesFor } from "./deadline.js";
import { filesCard } from "./files.js";
import { Outlook } from "./outlook.js";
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
      fields: (form) => [
        deadlineFields(form, !transfer.deadline),
        !transfer.reservation_id && quantity(form, "max_rate_bps", "Rate limit", "Gbit/s", { optional: true }),
      ],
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
  return refusedRequest(request, refused, mayCreate("transfers") && !transfer.has_file_list);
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
      button("Change deadline", () => changeTerms(id), { icon: "pencil" }),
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
    Submitted: moment(it.created_at, true),
    "Starts at": it.start && moment(it.start),
    Kind: it.verify
      ? "Verification only"
      : it.dry_run
        ? "Dry run"
        : it.options?.delete
          ? "Mirror"
          : it.options?.atomic
            ? "Atomic copy"
            : "Copy",
    "Deletes at most": it.options?.max_delete != null && count(it.options.max_delete),
    "Compared by": it.options?.compare && words(it.options.compare),
    "Also keeps": metadataOf(it.options),
    "Rate limit": it.max_rate_bps && rate(it.max_rate_bps),
    "Longest stall": it.longest_stall_us && delay(it.longest_stall_us),
    "Sent again": it.resent_bytes && size(it.resent_bytes),
    "Run of": it.schedule_id && link("A schedule", `/schedules/${it.schedule_id}`),
    "Carried by": it.reservation_id && link("A reservation", `/reservations/${it.reservation_id}`),
  });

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
      transfer.error && notice("bad", sentence(transfer.error.detail)),
      transfer.refusal
        ? refusedTransfer(transfer, transfer.refusal)
        : [
            h(Outlook, { transfer }),
            !transfer.reservation_id && h(PathCharts, { task: transfer, paths: transfer.paths, events }),
            filesCard(transfer),
            limitsCard(transfer),
            transfer.paths.length > 0 && card("Paths", pathsTable(transfer.paths, hasEnded(transfer))),
          ],
      columns(h(History, { events }), card("Details", details(transfer))),
    ]),
  );
}
