import { PathCharts } from "../../charts/path-charts.js";
import { change } from "../../core/api.js";
import { hasEnded, useTask } from "../../core/follow.js";
import { asLocalTime, asQuantity } from "../../core/form.js";
import { delay, endpointOf, journey, moment, ms, rate, sentence, size, words } from "../../core/format.js";
import { go } from "../../core/location.js";
import { isOperator, may, mayCreate } from "../../core/permissions.js";
import { button } from "../../ui/buttons.js";
import { ask } from "../../ui/dialog.js";
import { quantity } from "../../ui/fields.js";
import { card, code, columns, facts, link, page } from "../../ui/layout.js";
import { amended, refusal } from "../../ui/refusal.js";
import { loaded } from "../../ui/states.js";
import { notice, taskBadges } from "../../ui/status.js";
import { h } from "../../vendor/preact.js";
import { cancelButton, History, pathsTable, pauseButton, taskNotices } from "../tasks.js";
import { deadlineFields, deadlineOf, valuesFor } from "./deadline.js";
import { filesCard } from "./files.js";
import { Outlook } from "./outlook.js";

/** @param {Api.Transfer} transfer */
function changeTerms({ id, deadline, max_rate_bps }) {
  const initial = {
    due: deadline ? "by" : "none",
    deadline: asLocalTime(deadline),
    max_rate_bps: asQuantity(max_rate_bps, "rate"),
  };
  ask({
    title: "Change the deadline or the rate limit",
    verb: "Change",
    initial,
    fields: (form) => [
      deadlineFields(form, !deadline),
      quantity(form, "max_rate_bps", "Rate limit", "Gbit/s", {
        optional: true,
        hint: "A change is quoted and priced afresh. If it does not fit, nothing changes.",
      }),
    ],
    adopt: valuesFor,
    run(form) {
      const untouched = form.values.due === "by" && form.values.deadline === initial.deadline;
      const terms = { ...(!untouched && deadlineOf(form)), max_rate_bps: form.number("max_rate_bps") ?? 0 };
      return change("patch", "/v1/transfers/{id}", { id }, terms);
    },
    done: "The transfer is changed.",
  });
}

/** @type {(transfer: Api.Transfer, refused: Api.Refusal) => View} */
function refusedTransfer(transfer, refused) {
  const { deadline, start, size_bytes, max_rate_bps, reservation_id, verify, options } = transfer;
  const [source, destination] = [transfer.source, transfer.destination].map((end) => ({
    endpoint: endpointOf(end),
    path: end.path ?? "",
  }));
  // A deadline that has passed since is replaced by the time that it allowed.
  const timing =
    deadline && ms(deadline) < Date.now()
      ? { within_s: Math.ceil((ms(deadline) - ms(start ?? transfer.created_at)) / 1000) }
      : { deadline };
  const request = {
    source,
    destination,
    ...timing,
    start: start && ms(start) > Date.now() ? start : null,
    size_bytes,
    max_rate_bps,
    reservation_id,
    verify,
    options: options ?? undefined,
  };
  /** @param {object} alternative */
  async function resubmit(alternative) {
    go(`/transfers/${(await change("post", "/v1/transfers", {}, amended(request, alternative))).id}`);
  }
  // The same source cannot be made smaller by saying so, and the broker does not give a list of files back.
  const alternatives = refused.alternatives.filter(({ change }) => !("size_bytes" in change));
  return refusal({ ...refused, alternatives }, mayCreate("transfers") && !transfer.has_file_list && resubmit);
}

/** @param {Api.Transfer} transfer */
function actions(transfer) {
  const { id } = transfer;
  const repeat = async () => go(`/transfers/${(await change("post", "/v1/transfers/{id}/repeat", { id })).id}`);
  if (hasEnded(transfer))
    return mayCreate("transfers") && button("Run again", repeat, { icon: "rotate-cw", kind: "primary" });
  return (
    may("member", "transfers") && [
      pauseButton("transfer", transfer),
      button("Change deadline", () => changeTerms(transfer), { icon: "pencil" }),
      cancelButton("transfer", id, "Files that have arrived stay. Its bandwidth is given back."),
    ]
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
    "Compared by": it.options?.compare && words(it.options.compare),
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
            transfer.paths.length > 0 && card("Paths", pathsTable(transfer.paths, hasEnded(transfer))),
          ],
      columns(h(History, { events }), card("Details", details(transfer))),
    ]),
  );
}
