import { PathCharts } from "../../charts/path-charts.js";
import { call, change, readToEdit } from "../../core/api.js";
import { hasEnded, useTask } from "../../core/follow.js";
import { asLocalTime, asQuantity } from "../../core/form.js";
import { delay, endpointOf, journey, moment, money, ms, rate, shortId, size } from "../../core/format.js";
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
import { destinationsCard, treeCard } from "./destinations.js";
import { filesCard, shortfall } from "./files.js";
import { optionFacts, rateField } from "./options.js";
import { dryRunOutlook, Outlook } from "./outlook.js";
import { copyOf, refusedRequest, runAgain, secondsGiven, verifyAgain } from "./review.js";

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
  const isWhole = !transfer.has_file_list && !transfer.part_of;
  return refusedRequest(request, refused, mayCreate("transfers") && isWhole && !transfer.dry_run);
}

/** @param {Api.Transfer} transfer */
function actions(transfer) {
  const { id, part_of } = transfer;
  if (hasEnded(transfer))
    return (
      mayCreate("transfers") && [
        ["succeeded", "partial"].includes(transfer.state) &&
          !(transfer.verify || transfer.dry_run) &&
          button("Verify", () => verifyAgain(transfer), { icon: "list-checks" }),
        button(part_of ? "Run again for this destination" : "Run again", () => runAgain(transfer), {
          icon: "rotate-cw",
          kind: "primary",
        }),
      ]
    );
  return (
    may("member", "transfers") && [
      pauseButton("transfer", transfer),
      !transfer.verify && !part_of && button("Change deadline", () => changeTerms(id), { icon: "pencil" }),
      cancelButton(
        "transfer",
        id,
        `Files that have arrived stay. ${part_of ? "The other destinations go on." : "Its bandwidth is given back."}`,
      ),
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
    "Part of": it.part_of && link(`Transfer ${shortId(it.part_of)}`, `/transfers/${it.part_of}`),
    Relays: it.via?.join(", "),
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
  const { dry_run, reservation_id, part_of, paths, files, destinations, source } = transfer;
  // Along trees, the samples have only the paths that leave the source.
  const charted = destinations?.length
    ? { title: "Rate on each path from the source", paths: paths.filter(({ from }) => from === endpointOf(source)) }
    : { paths };
  if (dry_run) return [dryRunOutlook(transfer), destinationsCard(transfer), filesCard(transfer), limitsCard(transfer)];
  return [
    h(Outlook, { transfer }),
    files.failed > 0 && filesCard(transfer),
    treeCard(transfer),
    destinationsCard(transfer),
    !reservation_id && !part_of && !transfer.verify && h(PathCharts, { task: transfer, events, ...charted }),
    files.failed === 0 && filesCard(transfer),
    limitsCard(transfer),
    paths.length > 0 && card("Paths", pathsTable(paths, hasEnded(transfer))),
  ];
}

/** @param {Api.Transfer} transfer */
function explainShortfall(transfer) {
  const text = shortfall(transfer);
  return text && explanation("bad", text);
}

/** @param {{id: string}} props */
export function TransferPage({ id }) {
  const task = useTask("transfer", id);
  const { data, events } = task;
  return page(
    {
      title: data ? journey(data) : "Transfer",
      parent: data?.part_of ? ["The whole transfer", `/transfers/${data.part_of}`] : ["Transfers", "/transfers"],
      lead: data?.part_of
        ? "One destination's part of a transfer, which has the deadline, the paths and the price."
        : data?.verify && "A verification. It compares every file at both ends, and writes nothing.",
      badges: data && taskBadges(data),
      actions: data && actions(data),
    },
    loaded(task, (transfer) => [
      taskNotices(transfer, task.interrupted),
      transfer.error && explanation("bad", transfer.error.detail),
      explainShortfall(transfer),
      warningsOf(transfer),
      transfer.refusal ? refusedTransfer(transfer, transfer.refusal) : sections(transfer, events),
      columns(h(History, { events }), card("Details", details(transfer))),
    ]),
  );
}
