// The file browser.
import { everything } from "../../core/api.js";
import { DASH, inert, moment, size } from "../../core/format.js";
import { html } from "../../core/html.js";
import { mayCreate } from "../../core/permissions.js";
import { useList, useResource } from "../../core/resource.js";
import { button } from "../../ui/buttons.js";
import { closeDialog, dialogButtons, openDialog } from "../../ui/dialog.js";
import { icon } from "../../ui/icon.js";
import { empty, loaded } from "../../ui/states.js";
import { showMore } from "../../ui/table.js";
import { useRef, useState } from "../../vendor/hooks.js";
import { h } from "../../vendor/preact.js";
import { reviewRemoval } from "./removal.js";

/**
 * @typedef {object} Browsing
 * @property {string} endpoint
 * @property {string} [top] Nothing above this can be listed.
 * @property {(path: string) => void} [choose] Without it, entries can be removed.
 * @property {boolean} [files] A file may be chosen too.
 * @property {string[]} [start] The directory to begin in, below the top.
 * @property {View} [remark] What has just been done there.
 */

/** @param {Api.Endpoint} endpoint */
export const isWritable = ({ agents }) => agents.length === 0 || agents.some((agent) => !agent.host?.read_only);

/** @param {string} name */
const mayRemoveAt = async (name) =>
  mayCreate("transfers") && (await everything("/v1/endpoints")).some((it) => it.name === name && isWritable(it));

/** @param {Browsing} props */
function Browser({ endpoint, top = "/", choose, files, start = [], remark }) {
  const [parts, setParts] = useState(start);
  const mayRemove = useResource(endpoint, async () => !choose && mayRemoveAt(endpoint)).data;
  const trail = useRef(/** @type {HTMLElement | null} */ (null));
  const pathOf = (/** @type {string[]} */ parts) => [top.replace(/\/$/, ""), ...parts].join("/") || "/";
  const listing = useList("/v1/files", { endpoint, path: pathOf(parts), limit: 200 });

  /** @param {string[]} parts */
  function enter(parts) {
    // The button that was pressed is about to go.
    trail.current?.focus();
    setParts(parts);
  }
  /** @param {string[]} parts */
  function pick(parts) {
    choose?.(pathOf(parts));
    closeDialog();
  }
  const remove = (/** @type {string} */ name) =>
    reviewRemoval({ endpoint, path: pathOf([...parts, name]) }, (remark) =>
      browse({ endpoint, top, start: parts, remark }),
    );
  /** @param {Api.Item<"/v1/files">} entry */
  function entryRow({ path, path_base64, kind, size_bytes, modified_at }) {
    const isDirectory = kind === "directory";
    // A request cannot name what is not UTF-8, though such a file is copied with its directory.
    const action = path_base64 ? null : isDirectory ? enter : files && kind === "file" ? pick : null;
    const content = html`
      ${icon(isDirectory ? "folder" : kind === "symlink" ? "link" : "file")}
      <bdi>${inert(path)}</bdi>
      <span class="muted small">${kind === "file" ? size(size_bytes) : ""}</span>
      <span class="muted small modified">${modified_at ? moment(modified_at) : DASH}</span>
    `;
    const entry = action
      ? html`<button type="button" onClick=${() => action([...parts, path])}>${content}</button>`
      : html`<div>${content}</div>`;
    const removal =
      mayRemove &&
      !path_base64 &&
      button("Remove", () => remove(path), { kind: "quiet small danger", of: inert(path) });
    return html`<li class=${kind}>${entry}${removal}</li>`;
  }

  return html`
    ${parts === start && remark}
    <nav class="trail" aria-label="Directory" tabindex="-1" ref=${trail}>
      ${[`${endpoint}:${top}`, ...parts].map((name, depth) => [
        depth > 0 && icon("chevron-right"),
        button(inert(name), () => enter(parts.slice(0, depth)), { kind: "quiet small" }),
      ])}
    </nav>
    <div class="files" role="group" aria-label="Files" tabindex="0">
      ${loaded(listing, ({ items, hasMore }) => {
        const sorted = items.toSorted((a, b) => Number(b.kind === "directory") - Number(a.kind === "directory"));
        return items.length || hasMore
          ? html`<ul>${sorted.map(entryRow)}</ul>${showMore(listing)}`
          : empty("folder", "This directory is empty");
      })}
    </div>
    ${
      choose &&
      dialogButtons(
        button("Cancel", closeDialog),
        button("Choose this directory", () => pick(parts), { kind: "primary" }),
      )
    }
  `;
}

/** @param {Browsing} browsing */
export const browse = (browsing) => openDialog(`Files on ${browsing.endpoint}`, h(Browser, browsing));
