// A tenant's first page: what is running, queued and at risk.
import { call, everything, firstPages } from "../core/api.js";
import { hasEnded } from "../core/follow.js";
import { count, journey, money, ms, plural, rate, size } from "../core/format.js";
import { may, mayCreate, me } from "../core/permissions.js";
import { useResource } from "../core/resource.js";
import { linkButton } from "../ui/buttons.js";
import { card, link, page, panel, stats, twoLines } from "../ui/layout.js";
import { empty, loaded } from "../ui/states.js";
import { badge, failureIn, taskBadges } from "../ui/status.js";
import { table } from "../ui/table.js";
import { explained } from "../ui/wording.js";
import { outcomesOf, shareStat } from "./endpoints/deadlines.js";
import { reservationColumns, reservationName } from "./reservations/list.js";
import { riskOf, scheduleBadges } from "./schedules/expected.js";
import { failedFiles, shortfall } from "./transfers/files.js";
import { transferColumns } from "./transfers/list.js";
import { thisMonth } from "./usage.js";

const MOST_ROWS = 8;
const COUNTED = { unfinished: true, limit: 200 };
const NOTHING = { items: [], hasMore: false };
/** How long a transfer that has failed stays on this page. */
const LATELY_MS = 86_400_000;
const FAILED = "failed,partial";

/** @type {import("../ui/table.js").Column<{what: View, state: View, why: string}>[]} */
const TROUBLE_COLUMNS = [
  ["What", (it) => twoLines(it.what, explained(it.why)), "wide"],
  ["State", (it) => it.state],
];

async function read() {
  const seesTransfers = may("viewer", "transfers");
  const [transfers, recent, failed, schedules, reservations, endpoints] = await Promise.all([
    seesTransfers ? firstPages("/v1/transfers", COUNTED, 1) : NOTHING,
    seesTransfers ? firstPages("/v1/transfers", { limit: 20 }, 1) : NOTHING,
    seesTransfers ? firstPages("/v1/transfers", { state: FAILED, limit: 20 }, 1) : NOTHING,
    seesTransfers ? firstPages("/v1/schedules", COUNTED, 1) : NOTHING,
    may("viewer", "reservations") ? firstPages("/v1/reservations", COUNTED, 1) : NOTHING,
    everything("/v1/endpoints"),
  ]);
  const lately = failed.items.filter((it) => ms(it.finished_at ?? 0) > Date.now() - LATELY_MS);
  return {
    transfers: transfers.items,
    reservations: reservations.items,
    schedules: schedules.items,
    partial: transfers.hasMore || reservations.hasMore || schedules.hasMore,
    failed: [...transfers.items.filter(failureIn), ...lately],
    moreFailed: failed.hasMore && lately.length === failed.items.length,
    ended: recent.items.filter(hasEnded).slice(0, 5),
    endpoints,
  };
}

/** With an inbox, some transfers have only one of their endpoints here, and no total can be had. */
async function readOutcomes() {
  const inboxes = await firstPages("/v1/inboxes", { limit: 1 }, 1);
  return inboxes.items.length === 0 ? outcomesOf(await everything("/v1/endpoints")) : null;
}

/** @param {Awaited<ReturnType<typeof read>>} work */
function failures({ failed, schedules }) {
  return [
    ...failed.map((it) => ({
      what: link(journey(it), `/transfers/${it.id}`),
      state: taskBadges(it),
      why: it.error?.detail ?? (shortfall(it) || failedFiles(it) || "it has failed"),
    })),
    ...schedules
      .filter((it) => failureIn(it) && !failed.some(({ id }) => id === it.last_result?.transfer_id))
      .map((it) => ({
        what: link(`Schedule ${journey(it)}`, `/schedules/${it.id}`),
        state: scheduleBadges(it),
        why: it.last_result?.cause ?? "its last run has failed",
      })),
  ];
}

/** @param {Awaited<ReturnType<typeof read>>} work */
function troubles({ transfers, reservations, schedules, endpoints }) {
  return [
    ...transfers
      .filter((it) => it.at_risk || it.late)
      .map((it) => ({
        what: link(journey(it), `/transfers/${it.id}`),
        state: taskBadges(it),
        why: it.notice ?? (it.late ? "its deadline has passed" : "its deadline is no longer guaranteed"),
      })),
    ...reservations
      .filter((it) => it.at_risk)
      .map((it) => ({
        what: link(reservationName(it), `/reservations/${it.id}`),
        state: taskBadges(it),
        why: it.notice ?? "part of its rate is no longer guaranteed",
      })),
    ...schedules.filter(riskOf).map((it) => ({
      what: link(`Schedule ${journey(it)}`, `/schedules/${it.id}`),
      state: scheduleBadges(it),
      why: riskOf(it) ?? "",
    })),
    ...endpoints
      .filter((it) => !it.online && it.agents.length > 0)
      .map((it) => ({
        what: link(`Endpoint ${it.name}`, "/endpoints"),
        state: badge("offline"),
        why: "none of its agents is connected",
      })),
  ];
}

/** @type {(work: Awaited<ReturnType<typeof read>>, statement?: Api.Statement | null, outcomes?: Awaited<ReturnType<typeof readOutcomes>>) => View} */
function summary(work, statement, outcomes) {
  const { transfers, reservations, schedules, ended, partial, moreFailed } = work;
  const failed = failures(work);
  const tasks = [...transfers, ...reservations];
  const [running, waiting] = [true, false].map((runs) => transfers.filter((it) => (it.state === "running") === runs));
  const inForce = tasks.filter((it) => it.state === "running").length;
  const arriving = running.reduce((sum, it) => sum + it.rate_bps, 0);
  const risky =
    transfers.filter((it) => it.at_risk || it.late).length +
    reservations.filter((it) => it.at_risk).length +
    schedules.filter(riskOf).length;
  const calm = failed.length > 0 ? "Of what is under way" : "Every promise holds";
  const atLeast = (/** @type {number} */ value) => `${count(value)}${partial ? "+" : ""}`;
  /** @type {<T>(title: string, rows: T[], columns: import("../ui/table.js").Column<T>[], all: string) => View} */
  const section = (title, rows, columns, all) =>
    rows.length > 0 && card({ title, actions: all && link("See all", all) }, table(rows.slice(0, MOST_ROWS), columns));
  return [
    stats(
      failed.length && {
        label: "Failed",
        value: `${count(failed.length)}${moreFailed ? "+" : ""}`,
        tone: "bad",
        note: "Wholly or in part",
      },
      {
        label: "Running",
        value: atLeast(inForce),
        note: arriving ? `Files arrive at ${rate(arriving)}` : "Transfers and reservations",
      },
      { label: "Queued", value: atLeast(tasks.length - inForce), note: "Scanning, booked or paused" },
      {
        label: "At risk",
        value: atLeast(risky),
        tone: risky && "bad",
        note: risky ? "Needs your attention" : partial ? `Of the newest ${COUNTED.limit}` : calm,
      },
      outcomes && shareStat(outcomes),
      statement && {
        label: "This month",
        value: link(statement.totals.map(money).join(" + ") || size(statement.delivered_bytes), "/usage"),
        note: `${statement.totals.length > 0 ? `${size(statement.delivered_bytes)} on` : "On"} the WAN in ${plural(statement.tasks, "task")}`,
      },
    ),
    section("Failures", failed, TROUBLE_COLUMNS, `/transfers?state=${FAILED}`),
    section("Needs attention", troubles(work), TROUBLE_COLUMNS, ""),
    tasks.length === 0 &&
      panel(
        empty(
          "send",
          "Nothing is running or queued",
          "Copy a dataset by a deadline, or reserve a rate for a training job.",
        ),
      ),
    section("Running transfers", running, transferColumns(), "/transfers?unfinished=true"),
    section("Queued transfers", waiting, transferColumns(), "/transfers?unfinished=true"),
    section("Reservations", reservations, reservationColumns(), "/reservations"),
    section("Recently ended", ended, transferColumns(), "/transfers"),
  ];
}

export function Overview() {
  const work = useResource("work", read, { every: 2000 });
  const readStatement = async () =>
    may("viewer", "usage") ? call("get", "/v1/statements/{month}", { month: thisMonth() }) : null;
  const statement = useResource("statement", readStatement, { every: 15_000 });
  const outcomes = useResource("outcomes", readOutcomes, { every: 15_000 });
  const actions = [
    mayCreate("reservations") && linkButton("New reservation", "/reservations/new", { icon: "calendar-range" }),
    mayCreate("transfers") && linkButton("New transfer", "/transfers/new", { icon: "plus", kind: "primary" }),
  ];
  return page(
    { title: "Overview", lead: `What ${me().tenant} has on the network now.`, actions },
    loaded(work, (data) => summary(data, statement.data, outcomes.data)),
  );
}
