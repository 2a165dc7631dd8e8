// Each file's result, on screen and as a download.
import { call, everything } from "../../core/api.js";
import { DASH, inert, sentence, size, words } from "../../core/format.js";
import { html } from "../../core/html.js";
import { useResource } from "../../core/resource.js";
import { download } from "../../ui/buttons.js";
import { openDialog } from "../../ui/dialog.js";
import { switcher } from "../../ui/fields.js";
import { twoLines } from "../../ui/layout.js";
import { empty } from "../../ui/states.js";
import { badge } from "../../ui/status.js";
import { pagedTable } from "../../ui/table.js";
import { useRef, useState } from "../../vendor/hooks.js";
import { h } from "../../vendor/preact.js";

const ROUTE = "/v1/transfers/{id}/report";
const LARGEST_PAGE = 4000;
const ROWS = 200;

/** @typedef {Api.Item<typeof ROUTE>} Result */
/** @typedef {Api.Transfer | Api.Branch} Reported */

/** @type {(file: {path: string, reason?: string | null}) => View} */
export const nameAndReason = ({ path, reason }) =>
  twoLines(html`<bdi>${inert(path)}</bdi>`, reason && sentence(reason));

/**
 * The broker filters each page by itself, so many in a row may be empty.
 * @type {(id: string, result: string, most: number) => Promise<{items: Result[], hasMore: boolean}>}
 */
export async function firstResults(id, result, most) {
  const limit = result ? LARGEST_PAGE : ROWS;
  /** @type {Result[]} */
  const items = [];
  /** @type {string | null | undefined} */
  let cursor;
  do {
    /** @type {Api.Answer<"get", typeof ROUTE>} */
    const page = await call("get", ROUTE, { id, result, limit, cursor });
    items.push(...page.items);
    cursor = page.next_cursor;
  } while (cursor && items.length < most);
  return { items: items.slice(0, most), hasMore: Boolean(cursor) || items.length > most };
}

/** @param {{transfer: Reported, first: string}} props */
function Report({ transfer: { id, files, transferred_bytes, wan_bytes = transferred_bytes }, first }) {
  const [result, setResult] = useState(first);
  const most = useRef(ROWS);
  const found = useResource([id, result], () => firstResults(id, result, most.current));
  const showMore = () => {
    most.current += ROWS;
    found.reload();
  };
  /** @type {[string, string][]} */
  const choices = /** @type {const} */ (["failed", "skipped"]).filter((it) => files[it]).map((it) => [it, words(it)]);
  return [
    choices.length > 0 && switcher("Result", [["", "All"], ...choices], result, setResult),
    pagedTable(
      { ...found, showMore },
      [
        ["File", nameAndReason, "wide"],
        ["Result", (file) => badge(file.result)],
        ["Size", (file) => size(file.size_bytes), "number"],
        wan_bytes < transferred_bytes && [
          "Saved",
          (file) => (file.saved_bytes ? size(file.saved_bytes) : DASH),
          "number",
        ],
      ],
      empty("file", "No files"),
    ),
  ];
}

/** @type {(transfer: Reported, result?: string) => void} */
export const showReport = (transfer, first = "") => openDialog("Each file's result", h(Report, { transfer, first }));

/**
 * A spreadsheet takes some text for a formula, so that gets a prefix that leaves its meaning as it is.
 * @type {(text: string | null | undefined, prefix: string) => string}
 */
function cell(text, prefix) {
  const safe = inert(text ?? "").replace(/^(?=\s*[=+\-@])/, prefix);
  return /[",]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

/**
 * With the columns of `spanlease report`.
 * @param {string} id
 */
export async function downloadReport(id) {
  const lines = (await everything(ROUTE, { id, limit: LARGEST_PAGE })).map((file) =>
    [
      cell(file.path, "./"),
      file.kind,
      file.result,
      file.size_bytes,
      cell(file.blake3, "'"),
      cell(file.reason, "'"),
      file.saved_bytes,
    ].join(),
  );
  download(`report-${id}.csv`, ["path,kind,result,size_bytes,blake3,reason,saved_bytes", ...lines, ""].join("\n"));
}
