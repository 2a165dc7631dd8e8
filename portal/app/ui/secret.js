import { html } from "../core/html.js";
import { button, copyable, download } from "./buttons.js";
import { closeDialog, dialogButtons, openDialog } from "./dialog.js";
import { notice } from "./status.js";

/**
 * Shows a credential that the broker gives only once.
 * @param {object} parts
 * @param {string} parts.title
 * @param {View} parts.text
 * @param {[label: string, value: string]} [parts.secret]
 * @param {[name: string, content: unknown]} [parts.file]
 * @param {string} [parts.command]
 * @param {string} [parts.variables]
 */
export function reveal({ title, text, secret, file, command, variables }) {
  const save = file && (() => download(file[0], `${JSON.stringify(file[1], null, 2)}\n`));
  openDialog(title, [
    notice("warn", "Save it now. It cannot be shown again."),
    secret && copyable(...secret),
    html`<p>${text}</p>`,
    command && copyable("command", command),
    variables && copyable("variables", variables),
    dialogButtons(
      save && button(`Download ${file[0]}`, save, { icon: "download" }),
      button("Done", closeDialog, { kind: "primary" }),
    ),
  ]);
}
