import { change, everything } from "../../core/api.js";
import { draft, invalid, useForm } from "../../core/form.js";
import { moment, rate } from "../../core/format.js";
import { html } from "../../core/html.js";
import { go } from "../../core/location.js";
import { may, mayCreate } from "../../core/permissions.js";
import { useResource } from "../../core/resource.js";
import { button } from "../../ui/buttons.js";
import {
  disclosure,
  formError,
  formOf,
  input,
  quantity,
  select,
  sideBySide,
  submitButton,
  timeInput,
} from "../../ui/fields.js";
import { labelsField } from "../../ui/labels.js";
import { aside, card, columns, page, stack } from "../../ui/layout.js";
import { notice } from "../../ui/status.js";
import { useRef } from "../../vendor/hooks.js";
import { h } from "../../vendor/preact.js";
import { reservationName } from "../reservations/list.js";
import {
  browsableSavingFields,
  copyRequest,
  endpointsOf,
  initialCopy,
  usePlaces,
  useRouteFields,
} from "./copy-fields.js";
import { deadlineFields, deadlineOf, valuesFor } from "./deadline.js";
import { useFormMeasurement } from "./form-measure.js";
import { finished } from "./measure.js";
import { deletes, optionFields, publishingFields, rateField } from "./options.js";
import { QuotePanel } from "./quote.js";
import { cautions, describe } from "./rehearsal.js";
import { isUneven, reviewTransfer, volumeOf, volumeToState } from "./review.js";

/**
 * Why a copy that has been measured has no quote.
 * @param {Api.Transfer} scan
 */
function withoutData({ files, files_to_copy, files_to_delete }) {
  if (files.failed) return "All that has data to send would fail.";
  return files_to_copy || files_to_delete
    ? "It sends no data, so it needs no bandwidth. It can be started as it is."
    : "There is nothing to copy.";
}

/** @param {import("../../core/form.js").Form} form */
function statedVolume(form) {
  const [size_bytes, file_count] = [form.number("size_bytes") || undefined, form.number("file_count")];
  if (file_count === undefined) return { size_bytes };
  if (!Number.isInteger(file_count) || file_count < 1) throw invalid("file_count", "enter a whole number, 1 or more");
  if (size_bytes === undefined) throw invalid("file_count", "enter a size too, or leave this empty");
  return { size_bytes, file_count };
}

/** @param {{places: import("./copy-fields.js").Place[], reservation?: string}} props */
function TransferForm({ places, reservation }) {
  const form = useForm({ ...initialCopy(places), due: "within", within_s: "3 hours", reservation_id: reservation });
  const readReservations = async () =>
    may("viewer", "reservations") ? everything("/v1/reservations", { unfinished: true }) : [];
  const reservations = useResource("reservations", readReservations).data ?? [];
  const allowed = mayCreate("transfers");

  const typed = draft(() => form.number("size_bytes") || undefined);
  const { measurement, measure: picked, measureAgain } = useFormMeasurement(form, allowed && typed === undefined);
  const routeFields = useRouteFields(form, places, picked);
  const scanned = finished(measurement);
  const volume = typed ?? (scanned?.size_bytes == null ? undefined : (volumeOf({}, scanned).size_bytes ?? 0));
  const amounts = () => {
    const stated = statedVolume(form);
    return stated.size_bytes === undefined ? volumeOf({}, scanned) : stated;
  };
  const measure = () =>
    form.submit(async () => {
      copyRequest(form);
      form.set({ size_bytes: "", file_count: "" });
      measureAgain();
    });

  const carrier = form.text("reservation_id");
  const terms = () => ({ ...deadlineOf(form), start: form.time("start"), max_rate_bps: form.number("max_rate_bps") });
  const ends = endpointsOf(form);
  const request = volume && !carrier ? draft(() => ({ ...ends, ...terms(), ...amounts(), size_bytes: volume })) : null;
  const missing = carrier
    ? ends.destinations || ends.via
      ? "A reservation carries a copy to one destination, with no relay. Book the bandwidth for this transfer instead."
      : "The reservation carries this transfer, so nothing more is booked."
    : scanned && volume === 0
      ? withoutData(scanned)
      : volume
        ? draft(amounts)
          ? "Complete the deadline and the options."
          : "The number of files must be whole, and goes with a size that you enter."
        : measurement && !measurement.error
          ? "It comes when the two sides have been compared."
          : "Choose both paths or enter a size, to see when it would finish and what it would cost.";

  const priced = useRef(false);
  async function submit() {
    const body = {
      ...copyRequest(form),
      ...terms(),
      ...(isUneven(scanned) ? volumeToState({ ...statedVolume(form), start: terms().start }, scanned) : amounts()),
      reservation_id: carrier,
      labels: form.labels("labels"),
    };
    if (deletes(body.options) || !(carrier || priced.current)) return reviewTransfer(body);
    go(`/transfers/${(await change("post", "/v1/transfers", {}, body)).id}`);
  }
  /** @type {[string, string][]} */
  const carriers = reservations.map((it) => [
    it.id,
    `${reservationName(it)}, ${rate(it.rate_bps)} until ${moment(it.end)}`,
  ]);
  const left = [
    card(
      "What",
      routeFields,
      sideBySide(
        quantity(form, "size_bytes", "Size", "GB", {
          optional: true,
          placeholder: volume === undefined ? "" : "As measured",
          hint: html`<span role="status">${measurement ? describe(measurement) : `Measure it, or enter an estimate${ends.destinations ? " for one destination" : ""}.`}</span>`,
          after: allowed && button("Measure", measure),
        }),
        input(form, "file_count", "Files", {
          optional: true,
          inputmode: "numeric",
          placeholder: scanned?.files_to_copy == null ? "" : "As measured",
          hint: "How many that size is.",
        }),
      ),
      labelsField(form),
    ),
    card(
      "When and how",
      deadlineFields(form, true),
      (carriers.length > 0 || carrier) &&
        select(form, "reservation_id", "Bandwidth", [["", "Book it for this transfer"], ...carriers]),
      disclosure(
        "More options",
        timeInput(form, "start", "Start no sooner than", { optional: true }),
        rateField(form),
        optionFields(form),
      ),
      publishingFields(form),
      browsableSavingFields(form, places),
    ),
  ];
  const right = [
    cautions(scanned),
    h(QuotePanel, {
      request,
      missing,
      priced,
      measured: typed === undefined,
      uneven: isUneven(scanned),
      adopt: (change) => form.set(valuesFor(change)),
    }),
    formError(form),
    allowed
      ? submitButton(form, "Start transfer", "primary large")
      : notice("busy", "Viewers can get quotes. Starting a transfer takes a member."),
  ];
  return formOf(form, submit, columns(stack(left), aside(right)));
}

/** @param {{query: Record<string, string>}} props */
export function NewTransfer({ query }) {
  return page(
    { title: "New transfer", parent: ["Transfers", "/transfers"] },
    usePlaces((places) => h(TransferForm, { places, reservation: query.reservation })),
  );
}
