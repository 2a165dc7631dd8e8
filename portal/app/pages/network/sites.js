// Adding, renaming and removing sites.
import { change, readToEdit } from "../../core/api.js";
import { invalid } from "../../core/form.js";
import { ask } from "../../ui/dialog.js";
import { input } from "../../ui/fields.js";
import { askToRemove, askToRename } from "./impact.js";
import { applyTopology } from "./link-form.js";

export const addSite = () =>
  ask({
    title: "Add a site",
    verb: "Add site",
    fields: (form) =>
      input(form, "name", "Name", { hint: "A place where links end, such as a data centre or a point of presence." }),
    async run(form) {
      const name = form.need("text", "name").toLowerCase();
      const [{ sites, links }, unchanged] = await readToEdit("/v1/topology");
      if (sites.some((it) => it.name === name)) throw invalid("name", "there is a site of this name");
      await applyTopology(change, { sites: [...sites, { name }], links }, undefined, unchanged);
    },
    done: "The site is added.",
  });

/** @param {string} name */
export const renameSite = (name) => askToRename("site", name);

/** @param {string} name */
export const removeSite = (name) =>
  askToRemove({
    kind: "site",
    name,
    text: "Its links go with it.",
    remove: (send, { dry_run }) => send("delete", "/v1/sites/{name}", { name, dry_run }),
  });
