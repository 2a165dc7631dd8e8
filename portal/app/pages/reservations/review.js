// What a reservation would cost, shown before it is booked.
import { call, change } from "../../core/api.js";
import { moment, money, plural, rate, span } from "../../core/format.js";
import { go } from "../../core/location.js";
import { button } from "../../ui/buttons.js";
import { ask, closeDialog, dialogButtons, openDialog } from "../../ui/dialog.js";
import { stats } from "../../ui/layout.js";
import { amended, refusal } from "../../ui/refusal.js";
import { notice } from "../../ui/status.js";

/** @typedef {Api.Schema<"NewReservation">} Request */

/** @param {Request} request */
export const tryOut = (request) => call("post", "/v1/reservations", {}, { ...request, dry_run: true });

/** @param {Request} request */
export const reserve = async (request) =>
  go(`/reservations/${(await change("post", "/v1/reservations", {}, request)).id}`);

/** @type {(offer: Api.Reservation, before?: Api.Reservation) => View} */
export const summary = (offer, before) => [
  notice("good", "This fits."),
  stats(
    { label: "Guaranteed", value: rate(offer.rate_bps), note: `Each way, for ${plural(offer.pairs.length, "pair")}` },
    { label: "Until", value: moment(offer.end), note: `${span(offer.start, offer.end)} from ${moment(offer.start)}` },
    offer.price && {
      label: "Price",
      value: money(offer.price),
      note: before?.price && `It is ${money(before.price)} now`,
    },
  ),
];

/**
 * @param {Request} request
 * @returns {Promise<void>}
 */
export async function reviewReservation(request) {
  const [title, offer] = ["Reserve this?", await tryOut(request)];
  if (!offer.refusal) return ask({ title, verb: "Reserve", fields: () => summary(offer), run: () => reserve(request) });
  openDialog(title, [
    refusal(offer.refusal, (change) => reviewReservation(amended(request, change))),
    dialogButtons(button("Go back", closeDialog)),
  ]);
}
