// What a transfer would delete and cost, shown before it starts.
import { call, change } from "../../core/api.js";
import { hasEnded } from "../../core/follow.js";
import { useForm } from "../../core/form.js";
import { count, endpointOf, inert, moment, money, ms, plural, sentence, size } from "../../core/format.js";
import { html } from "../../core/html.js";
import { go } from "../../core/location.js";
import { useResource } from "../../core/resource.js";
import { button } from "../../ui/buttons.js";
import { closeDialog, dialogButtons, openDialog } from "../../ui/dialog.js";
import { formError, formOf, submitButton } from "../../ui/fields.js";
import { stats } from "../../ui/layout.js";
import { quoteLimits } from "../../ui/limits.js";
import { amended, refusal } from "../../ui/refusal.js";
import { trial } from "../../ui/states.js";
import { notice } from "../../ui/status.js";
import { h } from "../../vendor/preact.js";
import { startScan, useMeasurement } from "./measure.js";

/** @typedef {Api.Schema<"NewTransfer">} Request */

/** A dry run is there to find the count, so it has no limit of its own. */
const UNLIMITED = Number.MAX_SAFE_INTEGER;

/** @param {Pick<Request, "source" | "destination" | "options">} request */
export const scanOf = ({ source, destination, options }) =>
  startScan({ source, destination, options: { ...options, max_delete: options?.delete ? UNLIMITED : undefined } });

/** @param {Api.Schema<"Location">} location */
export const placeOf = ({ endpoint, path }) => html`<strong><bdi>${endpoint}:${inert(path)}</bdi></strong>`;

/** @param {Api.Transfer} [scan] */
export const comparing = (scan) =>
  notice(
    "busy",
    `Comparing listings… ${plural(scan?.files.found ?? 0, "file")} so far. `,
    scan?.notice && sentence(scan.notice),
  );

/** @type {(scan: Api.Transfer) => View} */
export const failures = ({ files: { failed }, options }) =>
  failed > 0 &&
  notice(
    "warn",
    `${plural(failed, "file")} would fail.`,
    options?.delete && " Nothing is deleted in a run in which one does.",
  );

/** @typedef {Pick<Request, "size_bytes" | "file_count">} Volume */

/**
 * The larger of what was stated and what was measured. The broker takes neither as 0, and a count only with a size.
 * @type {(stated: Volume, scan?: Api.Transfer) => Volume}
 */
export function volumeOf(stated, scan) {
  const size_bytes = Math.max(stated.size_bytes ?? 0, scan?.size_bytes ?? 0);
  const file_count = Math.max(stated.file_count ?? 0, scan?.files_to_copy ?? 0) || undefined;
  return size_bytes ? { size_bytes, file_count } : { size_bytes: undefined, file_count: undefined };
}

/** @type {(request: Request, volume: Volume) => Promise<Api.Schema<"Offer">>} */
async function offerFor(
  { source, destination, start, deadline, within_s, max_rate_bps, reservation_id },
  { size_bytes, file_count },
) {
  if (reservation_id || !size_bytes) return {};
  const ends = { source: source.endpoint, destination: destination.endpoint };
  return call("post", "/v1/quotes", {}, { ...ends, start, deadline, within_s, max_rate_bps, size_bytes, file_count });
}

/**
 * @typedef {object} Props
 * @property {Request} request
 * @property {Api.Transfer | null} first Its dry run, if it needs one.
 * @property {(agreed: Volume & {max_delete?: number}) => Promise<Api.Transfer>} start
 * @property {boolean} [fixed] The request is not whole, so no alternative can be made of it.
 * @property {View} [remark]
 */

/** @param {Props} props */
function Review({ request, first, start, fixed, remark }) {
  const form = useForm({});
  const { scan, error } = useMeasurement(first && (async () => first)) ?? {};
  const counted = !error && (!first || Boolean(scan && hasEnded(scan)));
  const volume = volumeOf(request, scan);
  const offer = useResource(counted, async () => (counted ? offerFor(request, volume) : undefined), { every: 15_000 });
  const deletions = request.options?.delete ? (scan?.files_to_delete ?? 0) : undefined;
  const ready = offer.data && !offer.data.refusal && !offer.error;

  async function submit() {
    if (ready) go(`/transfers/${(await start({ max_delete: deletions, ...volume })).id}`);
  }
  /** @param {Api.Schema<"Offer">} offer */
  const outlook = ({ quote, refusal: refused }) => [
    stats(
      deletions !== undefined && {
        label: "To delete",
        value: count(deletions),
        note: "Files and directories",
        tone: deletions && "bad",
      },
      {
        label: "To copy",
        value: size(scan?.size_bytes ?? volume.size_bytes ?? 0),
        note: scan
          ? plural(scan.files_to_copy ?? 0, "file")
          : request.file_count
            ? `${plural(request.file_count, "file")}, as stated`
            : "As stated",
      },
      quote?.price && { label: "Price", value: money(quote.price) },
      (request.deadline || request.within_s) &&
        quote?.guaranteed_finish && { label: "Guaranteed by", value: moment(quote.guaranteed_finish) },
    ),
    quote && quoteLimits(quote),
    scan && failures(scan),
    refused
      ? refusedRequest(request, refused, !fixed)
      : deletions !== undefined &&
        notice(
          deletions ? "warn" : "good",
          deletions
            ? `Deleting cannot be undone. If by then more than ${count(deletions)} would go, nothing is deleted.`
            : "Nothing is deleted, even if the two sides change meanwhile.",
        ),
  ];
  return formOf(
    form,
    submit,
    html`<p>From ${placeOf(request.source)} to ${placeOf(request.destination)}. ${remark}</p>`,
    error ? notice("bad", sentence(error.message)) : counted ? trial(offer, outlook) : comparing(scan),
    formError(form),
    dialogButtons(
      button("Go back", closeDialog),
      ready &&
        (deletions
          ? submitButton(form, `Start and delete ${count(deletions)}`, "primary danger")
          : submitButton(form, "Start")),
    ),
  );
}

/** @param {Props} props */
const open = (props) =>
  openDialog(props.request.options?.delete ? "Start this mirror?" : "Start this transfer?", h(Review, props));

/** @param {Request} request */
export async function reviewTransfer(request) {
  // It is begun before the dialog opens, so that a form can show an objection beside its field.
  const first = request.options?.delete || !request.size_bytes ? await scanOf(request) : null;
  /** @type {Props["start"]} */
  const start = ({ max_delete, ...volume }) =>
    change("post", "/v1/transfers", {}, { ...request, ...volume, options: { ...request.options, max_delete } });
  open({ request, first, start });
}

/**
 * A refusal whose alternatives are each reviewed before they start.
 * @type {(request: Request, refused: Api.Refusal, mayChoose: boolean) => View}
 */
export function refusedRequest(request, refused, mayChoose) {
  // The same source cannot be made smaller by saying so.
  const alternatives = refused.alternatives.filter(({ change }) => !("size_bytes" in change));
  return refusal({ ...refused, alternatives }, mayChoose && ((change) => reviewTransfer(amended(request, change))));
}

/**
 * What was copied and how, without the terms.
 * @param {Api.Transfer} transfer
 */
export function copyOf(transfer) {
  const [source, destination] = [transfer.source, transfer.destination].map((end) => ({
    endpoint: endpointOf(end),
    path: end.path ?? "",
  }));
  return { source, destination, options: transfer.options ?? undefined, max_rate_bps: transfer.max_rate_bps };
}

/** @param {Api.Transfer} transfer */
export const secondsGiven = ({ deadline, start, created_at }) =>
  deadline ? Math.max(1, Math.round((ms(deadline) - ms(start ?? created_at)) / 1000)) : undefined;

/** @param {Api.Transfer} transfer */
export async function runAgain(transfer) {
  const { id, options, verify, dry_run } = transfer;
  /** @param {number} [max_delete] */
  const repeat = (max_delete) => change("post", "/v1/transfers/{id}/repeat", { id, max_delete });
  // These write nothing and cost nothing.
  if (verify || dry_run) return go(`/transfers/${(await repeat()).id}`);
  const max_delete = options?.delete ? UNLIMITED : undefined;
  open({
    request: { ...copyOf(transfer), within_s: secondsGiven(transfer) },
    first: await call("post", "/v1/transfers/{id}/repeat", { id, dry_run: true, max_delete }),
    start: ({ max_delete }) => repeat(max_delete),
    fixed: transfer.has_file_list,
    remark: transfer.reservation_id && "A reservation carried it before. This time it is booked and charged by itself.",
  });
}
