// A tenant's first page: what is running, queued and at risk.
import { call, everything, firstPages } from "../core/api.js";
import { hasEnded } from "../core/follow.js";
import { count, journey, money, plural, rate, sentence, size } from "../core/format.js";
import { may, mayCreate, me } from "../core/permissions.js";
import { useResource } from "../core/resource.js";
import { linkButton } from "../ui/buttons.js";
import { card, link, page, panel, stats, twoLines } from "../ui/layout.js";
import { empty, loaded } from "../ui/states.js";
import { badge, taskBadges } from "../ui/status.js";
import { table } from "../ui/table.js";
import { outcomesOf, shareStat } from "./endpoints/deadlines.js";
import { reservationColumns, reservationName } from "./reservations/list.js";
import { transferColumns } from "./transfers/list.js";
import { thisMonth } from "./usage.js";

const MOST_ROWS = 8;
const COUNTED = { unfinished: true, limit: 200 };
const NOTHING = { items: [], hasMore: false };

async function read() {
  const [transfers, recent, reservations, endpoints] = await Promise.all([
    may("viewer", "transfers") ? firstPages("/v1/transfers", COUNTED, 1) : NOTHING,
    may("viewer", "transfers") ? firstPages("/v1/transfers", { limit: 20 }, 1) : NOTHING,
    may("viewer", "reservations") ? firstPages("/v1/reservations", COUNTED, 1) : NOTHING,
    everything("/v1/endpoints"),
  ]);
  return {
    transfers: transfers.items,
    reservations: reservations.items,
    partial: transfers.hasMore || reservations.hasMore,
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
function troubles({ transfers, reservations, endpoints }) {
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
  const { transfers, reservations, ended, partial } = work;
  const tasks = [...transfers, ...reservations];
  const [running, waiting] = [true, false].map((runs) => transfers.filter((it) => (it.state === "running") === runs));
  const inForce = tasks.filter((it) => it.state === "running").length;
  const arriving = running.reduce((sum, it) => sum + it.rate_bps, 0);
  const risky = transfers.filter((it) => it.at_risk || it.late).length + reservations.filter((it) => it.at_risk).length;
  const atLeast = (/** @type {number} */ value) => `${count(value)}${partial ? "+" : ""}`;
  /** @type {<T>(title: string, rows: T[], columns: import("../ui/table.js").Column<T>[], all: string) => View} */
  const section = (title, rows, columns, all) =>
    rows.length > 0 && card({ title, actions: all && link("See all", all) }, table(rows.slice(0, MOST_ROWS), columns));
  return [
    stats(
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
        note: risky ? "Needs your attention" : partial ? `Of the newest ${COUNTED.limit}` : "Every promise holds",
      },
      outcomes && shareStat(outcomes),
      statement && {
        label: "This month",
        value: link(statement.totals.map(money).join(" + ") || size(statement.delivered_bytes), "/usage"),
        note: `${statement.totals.length > 0 ? size(statement.delivered_bytes) : "Delivered"} in ${plural(statement.tasks, "task")}`,
      },
    ),
    section(
      "Needs attention",
      troubles(work),
      [
        ["What", (it) => twoLines(it.what, sentence(it.why)), "wide"],
        ["State", (it) => it.state],
      ],
      "",
    ),
    tasks.length === 0 &&
      panel(
        empty(
          "send",
          "Nothing is running or queued",
          "Copy a dataset by a deadline, or reserve a rate for a training job.",
        ),
      ),
    section("Running transfers", running, transferColumns(), "/transfers?show=unfinished"),
    section("Queued transfers", waiting, transferColumns(), "/transfers?show=unfinished"),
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
