// A fresh comparison of what a transfer has copied, as `spanlease verify` makes it.
import { change } from "../../core/api.js";
import { ms } from "../../core/format.js";
import { go } from "../../core/location.js";
import { button } from "../../ui/buttons.js";
import { copyOf } from "./review.js";

/** @param {Api.Transfer} transfer */
async function verify(transfer) {
  const { options, ...ends } = copyOf(transfer);
  const { filters, files_from, min_age_s, max_pairs, links } = options ?? {};
  // What was too young then is still left out.
  const since = Math.max(0, Math.ceil((Date.now() - ms(transfer.start ?? transfer.created_at)) / 1000));
  const selection = { filters, files_from, min_age_s: min_age_s == null ? null : min_age_s + since, max_pairs, links };
  const { id } = await change("post", "/v1/transfers", {}, { ...ends, verify: true, options: selection });
  go(`/transfers/${id}`);
}

/**
 * The broker does not give a list of files back, so a transfer that had one has no such button.
 * @param {Api.Transfer} transfer
 */
export const verifyButton = (transfer) =>
  ["succeeded", "partial"].includes(transfer.state) &&
  !(transfer.verify || transfer.dry_run || transfer.has_file_list) &&
  button("Verify", () => verify(transfer), { icon: "list-checks" });
