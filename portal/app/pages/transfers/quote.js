// The live quote, and what other deadlines would need and cost.
import { stepPoints, timeChart } from "../../charts/time-chart.js";
import { call } from "../../core/api.js";
import { duration, moment, money, ms, rate } from "../../core/format.js";
import { html } from "../../core/html.js";
import { useResource } from "../../core/resource.js";
import { card, stats } from "../../ui/layout.js";
import { quoteLimits } from "../../ui/limits.js";
import { refusal } from "../../ui/refusal.js";
import { empty, trial } from "../../ui/states.js";

/** In minutes. */
const DEADLINES = [1, 5, 15, 60, 180, 360, 720, 1440, 2880, 5760, 10_080, 20_160, 43_200, 129_600];
const RUNGS = 4;
const TIMING = { settle: 250, every: 15_000 };

/** @typedef {Api.Schema<"NewQuote">} Request */

/** @param {Request} request */
const quote = (request) => call("post", "/v1/quotes", {}, request);

/**
 * The tightest round deadlines that fit, and then none.
 * @param {Request} request
 */
async function ladder(request) {
  const relaxed = (await quote(request)).quote;
  if (!relaxed) return [];
  const fastest = relaxed.earliest_finish ? ms(relaxed.earliest_finish) - ms(request.start ?? Date.now()) : 0;
  const times = DEADLINES.map((minutes) => minutes * 60)
    .filter((seconds) => seconds * 1000 > fastest)
    .slice(0, RUNGS + 1);
  const rungs = await Promise.all(
    times.map(async (within_s) => ({ within_s, offered: (await quote({ ...request, within_s })).quote })),
  );
  const fitting = rungs.flatMap(({ within_s, offered }) => (offered ? [{ within_s, price: offered.price }] : []));
  return [...fitting.slice(0, RUNGS), { within_s: null, price: relaxed.price }];
}

/** @param {boolean} [uneven] */
export const priceNote = (uneven) => (uneven ? "At most: some destinations lack less" : "Before any saving");

/** @type {(offered: Api.Schema<"Quote">, request: Request, uneven?: boolean) => View} */
function promise(offered, request, uneven) {
  const { price, earliest_finish, guaranteed_finish, profile } = offered;
  const start = ms(request.start ?? Date.now());
  const deadline = request.deadline ? ms(request.deadline) : request.within_s ? start + request.within_s * 1000 : null;
  return [
    stats(
      earliest_finish && { label: "Likely done", value: moment(earliest_finish) },
      { label: "Guaranteed by", value: deadline && guaranteed_finish ? moment(guaranteed_finish) : "No promise" },
      price && { label: "Price", value: money(price), note: priceNote(uneven) },
    ),
    deadline &&
      profile.length > 0 &&
      timeChart({
        label: "The guaranteed rate until the deadline",
        start,
        end: deadline + (deadline - start) / 50,
        height: 140,
        series: [
          {
            name: "Guaranteed rate. Spare capacity starts it sooner.",
            style: "area",
            points: [[start, 0], ...stepPoints(profile, (step) => step.rate_bps)],
          },
        ],
        marks: [{ at: deadline, label: "Deadline", tone: "plain" }],
      }),
    quoteLimits(offered),
  ];
}

/**
 * @param {object} props
 * @param {Request | null} props.request
 * @param {string} props.missing Why there is no request.
 * @param {boolean} props.measured The volume is a fact, and so no matter of choice.
 * @param {boolean} [props.uneven] Some destinations lack less than the request says.
 * @param {(change: Record<string, any>) => void} props.adopt
 * @param {{current: boolean}} props.priced Is set to whether the quote on screen is this request's.
 */
export function QuotePanel({ request, missing, measured, uneven, adopt, priced }) {
  const open = request && { ...request, deadline: undefined, within_s: undefined };
  const offer = useResource(
    request,
    async () => (request ? { request, ...(await quote(request)) } : undefined),
    TIMING,
  );
  const rungs = useResource(open, async () => (open ? ladder(open) : []), TIMING);
  priced.current = Boolean(request && !offer.busy && !offer.error && offer.data?.quote);
  if (!request) return card("Quote", empty("receipt", "No quote yet", missing));

  /** @param {Awaited<ReturnType<typeof ladder>>[number]} rung */
  const rungButton = ({
    within_s,
    price,
  }) => html`<button type="button" onClick=${() => adopt({ within_s, deadline: null })}
    aria-pressed=${!request.deadline && (request.within_s ?? null) === within_s}>
    <strong>${within_s ? `Within ${duration(within_s)}` : "No deadline"}</strong>
    <span class="muted">${within_s ? `needs ${rate((request.size_bytes * 8) / within_s)}` : "spare capacity"}</span>
    <span>${price && money(price)}</span>
  </button>`;

  return card(
    "Quote",
    trial(offer, ({ request, quote, refusal: refused }) => {
      if (!refused) return quote && promise(quote, request, uneven);
      const alternatives = refused.alternatives.filter(({ change }) => !(measured && "size_bytes" in change));
      return refusal({ ...refused, alternatives }, adopt);
    }),
    Boolean(rungs.data?.length) &&
      html`<div class="ladder" role="group" aria-label="Deadline, rate and price">
        <h3>Deadline, rate and price</h3>${rungs.data?.map(rungButton)}
      </div>`,
  );
}
