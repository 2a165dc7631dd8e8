// Removes a file or a directory: it is counted first, and no more than that count is deleted.
import { call } from "../../core/api.js";
import { useForm } from "../../core/form.js";
import { count, inert, size } from "../../core/format.js";
import { html } from "../../core/html.js";
import { useResource } from "../../core/resource.js";
import { button } from "../../ui/buttons.js";
import { dialogButtons, openDialog } from "../../ui/dialog.js";
import { formError, formOf, submitButton } from "../../ui/fields.js";
import { nameList, stats } from "../../ui/layout.js";
import { trial } from "../../ui/states.js";
import { notice } from "../../ui/status.js";
import { h } from "../../vendor/preact.js";
import { UNLIMITED } from "./measure.js";
import { placeOf } from "./rehearsal.js";

/** @typedef {Api.Schema<"Location">} Location */
/** @typedef {Api.Schema<"Removal">} Removal */

/** @type {(location: Location, max_delete: number, dry_run?: boolean) => Promise<Removal>} */
const remove = (location, max_delete, dry_run) =>
  call("post", "/v1/removals", {}, { ...location, max_delete, dry_run });

/**
 * An object store may take several requests.
 * @type {(location: Location, found: number) => Promise<Removal & {cause?: string}>}
 */
async function removeAll(location, found) {
  let removal = await remove(location, found);
  while (removal.remaining > 0) {
    try {
      // What has failed is found again.
      const rest = await remove(location, removal.remaining + removal.failed);
      removal = { ...rest, found: removal.found, deleted: removal.deleted + rest.deleted };
      if (rest.deleted === 0) break;
    } catch (error) {
      return { ...removal, cause: /** @type {Error} */ (error).message };
    }
  }
  return removal;
}

/** @type {(location: Location, removal: Removal & {cause?: string}) => View} */
function outcome(location, { found, deleted, problems, freeing, cause }) {
  if (deleted >= found) {
    const rest = freeing && " Its space is still being freed.";
    return notice("good", html`<p>${placeOf(location)} is removed.${rest}</p>`);
  }
  const reasons = [cause ?? [], problems.map(({ path, reason }) => `${path}: ${reason}`)].flat();
  return notice(
    "bad",
    html`<p>${count(found - deleted)} of the ${count(found)} in ${placeOf(location)} were not deleted.</p>`,
    nameList("Why", reasons.map(inert)),
  );
}

/** @param {{location: Location, back: (outcome?: View) => void}} props */
function Removing({ location, back }) {
  const form = useForm({});
  const counted = useResource(location, () => remove(location, UNLIMITED, true));
  const found = !counted.error && counted.data?.found;
  const hasGrown = Boolean(form.errorAt("max_delete"));
  async function submit() {
    if (found) back(outcome(location, await removeAll(location, found)));
  }
  function countAgain() {
    form.set({});
    counted.reload();
  }
  return formOf(
    form,
    submit,
    html`<p>${placeOf(location)}</p>`,
    trial(counted, ({ found, size_bytes, paths }) => [
      stats(
        { label: "To delete", value: count(found), note: "Files and directories", tone: "bad" },
        { label: "Size", value: size(size_bytes) },
      ),
      nameList("What is deleted", paths, found),
      !hasGrown &&
        notice(
          "warn",
          `Deleting cannot be undone. If by then there are more than ${count(found)}, nothing is deleted.`,
        ),
    ]),
    hasGrown ? notice("bad", "There is more in it than was counted, so nothing was deleted.") : formError(form),
    dialogButtons(
      button("Go back", () => back()),
      hasGrown
        ? button("Count again", countAgain, { icon: "rotate-cw" })
        : found && submitButton(form, `Delete ${count(found)}`, "primary danger"),
    ),
  );
}

/** @type {(location: Location, back: (outcome?: View) => void) => void} */
export const reviewRemoval = (location, back) => openDialog("Remove this for good?", h(Removing, { location, back }));
