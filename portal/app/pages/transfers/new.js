import { change, everything } from "../../core/api.js";
import { hasEnded } from "../../core/follow.js";
import { draft, invalid, useForm } from "../../core/form.js";
import { count, moment, plural, rate, sentence, size } from "../../core/format.js";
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
import { aside, card, columns, page, stack } from "../../ui/layout.js";
import { notice } from "../../ui/status.js";
import { useRef, useState } from "../../vendor/hooks.js";
import { h } from "../../vendor/preact.js";
import { reservationName } from "../reservations/list.js";
import { copyRequest, initialCopy, locationFields, optionFields, usePlaces } from "./copy-fields.js";
import { deadlineFields, deadlineOf, valuesFor } from "./deadline.js";
import { useMeasurement } from "./measure.js";
import { QuotePanel } from "./quote.js";
import { reviewTransfer, scanOf, volumeOf } from "./review.js";

/** @param {import("./measure.js").Measurement} measurement */
function describe({ scan, error }) {
  if (error) return `It could not be measured. ${sentence(error.message)}`;
  if (!scan || !hasEnded(scan)) return `Comparing listings… ${plural(scan?.files.found ?? 0, "file")} so far.`;
  const parts = [
    `${size(scan.size_bytes ?? 0)} in ${plural(scan.files_to_copy ?? 0, "file")} to copy`,
    scan.files.unchanged > 0 && `${count(scan.files.unchanged)} already there`,
    scan.files_to_delete && `${count(scan.files_to_delete)} to delete`,
  ].filter(Boolean);
  return `${parts.join(", ")}.`;
}

/** @param {import("../../core/form.js").Form} form */
function statedVolume(form) {
  const [size_bytes, file_count] = [form.number("size_bytes"), form.number("file_count")];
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

  // A scan reads whole directories, so one starts when a path has been chosen or on request, never while typing.
  const copy = draft(() => copyRequest(form));
  const [asked, setAsked] = useState(/** @type {string | boolean} */ (false));
  if (asked === true) setAsked(copy ? JSON.stringify(copy) : false);
  const [round, setRound] = useState(0);
  const typed = draft(() => form.number("size_bytes"));
  const measurement = useMeasurement(
    allowed && copy && typed === undefined && asked === JSON.stringify(copy) ? () => scanOf(copy) : null,
    [copy, round],
  );
  const scan = measurement?.scan;
  const scanned = scan && hasEnded(scan) ? scan : undefined;
  const volume = typed ?? scanned?.size_bytes ?? undefined;
  const amounts = () => {
    const stated = statedVolume(form);
    return stated.size_bytes === undefined ? volumeOf({}, scanned) : stated;
  };
  const measure = () =>
    form.submit(async () => {
      copyRequest(form);
      form.set({ size_bytes: "", file_count: "" });
      setRound(round + 1);
      setAsked(true);
    });

  const carrier = form.text("reservation_id");
  const terms = () => ({ ...deadlineOf(form), start: form.time("start"), max_rate_bps: form.number("max_rate_bps") });
  const ends = { source: form.values["source.endpoint"], destination: form.values["destination.endpoint"] };
  const request = volume && !carrier ? draft(() => ({ ...ends, ...terms(), ...amounts(), size_bytes: volume })) : null;
  const missing = carrier
    ? "The reservation carries this transfer, so nothing more is booked."
    : volume === 0
      ? "There is nothing to copy."
      : volume
        ? draft(amounts)
          ? "Complete the deadline and the options."
          : "The number of files must be whole, and goes with a size that you enter."
        : "Choose both paths or enter a size, to see when it would finish and what it would cost.";

  const priced = useRef(false);
  async function submit() {
    const body = {
      ...copyRequest(form),
      ...terms(),
      ...amounts(),
      reservation_id: carrier,
    };
    if (body.options.delete || !(carrier || priced.current)) return reviewTransfer(body);
    go(`/transfers/${(await change("post", "/v1/transfers", {}, body)).id}`);
  }
  const picked = () => setAsked(true);
  /** @type {[string, string][]} */
  const carriers = reservations.map((it) => [
    it.id,
    `${reservationName(it)}, ${rate(it.rate_bps)} until ${moment(it.end)}`,
  ]);
  const left = [
    card(
      "What",
      locationFields(form, places, "source", picked),
      locationFields(form, places, "destination", picked),
      sideBySide(
        quantity(form, "size_bytes", "Size", "GB", {
          optional: true,
          placeholder: volume === undefined ? "" : "As measured",
          hint: html`<span role="status">${measurement ? describe(measurement) : "Measure it, or enter an estimate."}</span>`,
          after: allowed && button("Measure", measure),
        }),
        input(form, "file_count", "Files", {
          optional: true,
          inputmode: "numeric",
          placeholder: scanned?.files_to_copy == null ? "" : "As measured",
          hint: "How many that size is.",
        }),
      ),
    ),
    card(
      "When",
      deadlineFields(form, true),
      (carriers.length > 0 || carrier) &&
        select(form, "reservation_id", "Bandwidth", [["", "Book it for this transfer"], ...carriers]),
      disclosure(
        "More options",
        timeInput(form, "start", "Start no sooner than", { optional: true }),
        optionFields(form),
      ),
    ),
  ];
  const right = [
    h(QuotePanel, {
      request,
      missing,
      priced,
      measured: typed === undefined,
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
