// What a transfer would delete and cost, shown before it starts.
import { call, change } from "../../core/api.js";
import { hasEnded } from "../../core/follow.js";
import { useForm } from "../../core/form.js";
import { count, destinationsOf, endpointOf, moment, money, ms, plural, size } from "../../core/format.js";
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
import { explanation } from "../../ui/wording.js";
import { h } from "../../vendor/preact.js";
import { oneOrSeveral } from "./copy-fields.js";
import { hasSeveral } from "./files.js";
import { mostDeletions, scanOf, UNLIMITED, useMeasurement } from "./measure.js";
import { deletes, isBounded } from "./options.js";
import { priceNote } from "./quote.js";
import { cautions, comparing, copyStat, deletedNames, deletionStat, fromAndTo } from "./rehearsal.js";

/** @typedef {Api.Schema<"NewTransfer">} Request */

/** @typedef {Pick<Request, "size_bytes" | "file_count">} Volume */

/**
 * A request's volume is that of each destination, so of several it is that of the one that lacks most.
 * @param {Api.Transfer} [scan]
 */
function measured(scan) {
  if (!scan?.destinations || !hasSeveral(scan))
    return { bytes: scan?.size_bytes ?? 0, files: scan?.files_to_copy ?? 0 };
  const lacking = scan.destinations.map(({ files }) => files.found - files.unchanged - files.skipped - files.failed);
  return { bytes: Math.max(...scan.destinations.map((it) => it.size_bytes ?? 0)), files: Math.max(...lacking) };
}

/**
 * Whether its destinations lack different amounts, so that a quote by its volume is for more than it sends.
 * @param {Api.Transfer} [scan]
 */
export const isUneven = (scan) => new Set(scan?.destinations?.map((it) => it.size_bytes)).size > 1;

/**
 * The larger of what was stated and what was measured. The broker takes neither as 0, and a count only with a size.
 * What starts later needs a size, even if it sends no data.
 * @type {(stated: Volume & Pick<Request, "start">, scan?: Api.Transfer) => Volume}
 */
export function volumeOf(stated, scan) {
  const { bytes, files } = measured(scan);
  const size_bytes = Math.max(stated.size_bytes ?? 0, bytes, stated.start && scan ? 1 : 0);
  const file_count = Math.max(stated.file_count ?? 0, files) || undefined;
  return size_bytes ? { size_bytes, file_count } : { size_bytes: undefined, file_count: undefined };
}

/**
 * No one volume is true of destinations that lack different amounts, so the broker is left to measure those.
 * @type {typeof volumeOf}
 */
export const volumeToState = (stated, scan) =>
  volumeOf(stated, isUneven(scan) && !stated.start && !stated.size_bytes ? undefined : scan);

/** @type {(request: Request, volume: Volume) => Promise<Api.Schema<"Offer">>} */
async function offerFor(request, { size_bytes, file_count }) {
  const { source, via, start, deadline, within_s, max_rate_bps, reservation_id } = request;
  if (reservation_id || !size_bytes) return {};
  const ends = { source: source.endpoint, ...oneOrSeveral(destinationsOf(request).map((it) => it.endpoint)), via };
  return call("post", "/v1/quotes", {}, { ...ends, start, deadline, within_s, max_rate_bps, size_bytes, file_count });
}

/**
 * What binds a copy that deletes. The number of versions binds `keep`, and the confirmed count the others.
 * @type {(options: Api.Schema<"CopyOptions">, deletions: number, several: boolean) => View}
 */
function guard({ keep, replace, delete: mirror }, deletions, several) {
  const most = deletions ? `more than ${count(deletions)}` : "anything";
  const [where, there] = several ? [" at one destination", " there"] : ["", ""];
  const sentences = [
    deletions > 0 && "Deleting cannot be undone.",
    mirror &&
      (deletions
        ? `If by then ${most} would go${where}, nothing is deleted${there}.`
        : "Nothing is deleted, even if the two sides change meanwhile."),
    replace &&
      `Files that differ are replaced. If by then ${most} that the source lacks would go${where}, nothing is${there}.`,
    keep && `Old versions go with all that is in them, until ${count(keep)} ${keep === 1 ? "is" : "are"} left.`,
  ];
  return notice(deletions || !mirror ? "warn" : "good", sentences.filter(Boolean).join(" "));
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
  const [{ options }, deletions] = [request, scan?.files_to_delete ?? 0];
  const several = destinationsOf(request).length > 1;
  const ready = offer.data && !offer.data.refusal && !offer.error;

  async function submit() {
    const max_delete = isBounded(options) ? mostDeletions(scan) : undefined;
    if (ready) go(`/transfers/${(await start({ max_delete, ...volumeToState(request, scan) })).id}`);
  }
  /** @param {Api.Schema<"Offer">} offer */
  const outlook = ({ quote, refusal: refused }) => [
    cautions(scan),
    stats(
      scan && deletes(options) && deletionStat(scan),
      scan
        ? copyStat(scan)
        : {
            label: several ? "To copy to each" : "To copy",
            value: size(volume.size_bytes ?? 0),
            note: request.file_count ? `${plural(request.file_count, "file")}, as stated` : "As stated",
          },
      quote?.price && { label: "Price", value: money(quote.price), note: priceNote(isUneven(scan)) },
      (request.deadline || request.within_s) &&
        quote?.guaranteed_finish && { label: "Guaranteed by", value: moment(quote.guaranteed_finish) },
    ),
    quote && quoteLimits(quote),
    deletedNames(scan),
    refused
      ? refusedRequest(request, refused, !fixed)
      : options && deletes(options) && guard(options, mostDeletions(scan), several),
  ];
  return formOf(
    form,
    submit,
    html`<p>${fromAndTo(request)} ${remark}</p>`,
    error ? explanation("bad", error.message) : counted ? trial(offer, outlook) : comparing(scan),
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
  const first = deletes(request.options) || !request.size_bytes ? await scanOf(request) : null;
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
 * @param {Api.Transfer | Api.Schedule} transfer
 */
export function copyOf(transfer) {
  const [source, ...destinations] = [transfer.source, ...destinationsOf(transfer)].map((end) => ({
    endpoint: endpointOf(end),
    path: end.path ?? "",
  }));
  const { options, max_rate_bps, labels } = transfer;
  const via = transfer.via?.length ? transfer.via : undefined;
  return { source, ...oneOrSeveral(destinations), via, options: options ?? undefined, max_rate_bps, labels };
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
  const max_delete = isBounded(options) ? UNLIMITED : undefined;
  open({
    request: { ...copyOf(transfer), within_s: secondsGiven(transfer) },
    first: await call("post", "/v1/transfers/{id}/repeat", { id, dry_run: true, max_delete }),
    start: ({ max_delete }) => repeat(max_delete),
    fixed: transfer.has_file_list,
    remark: transfer.reservation_id && "A reservation carried it before. This time it is booked and charged by itself.",
  });
}

/** @param {Api.Transfer} transfer */
export const verifyAgain = async ({ id }) =>
  go(`/transfers/${(await change("post", "/v1/transfers/{id}/repeat", { id, verify: true })).id}`);
