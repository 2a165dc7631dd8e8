// What people type, read as they mean it. Anything else is refused at its field, with an example.
import { Problem } from "./api.js";

/** @typedef {(field: string, text: string) => string} Reader */

const GROUPED = /^[1-9]\d{0,2}(,\d{3})+(\.\d+)?$/;

/** With a point, whether it was typed with a point or a comma. @type {Reader} */
export function readDecimal(field, text) {
  if (/^[1-9]\d{0,2},\d{3}$/.test(text)) {
    const [whole, fraction] = [text.replace(",", ""), Number(text.replace(",", "."))];
    throw new Problem({ field, detail: `${text} can be read in two ways: enter ${whole} or ${fraction}` });
  }
  const plain = GROUPED.test(text) ? text.replaceAll(",", "") : text.replace(",", ".");
  if (/^(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(plain)) return plain;
  throw new Problem({ field, detail: "enter a number, such as 10 or 2.5" });
}

/** @type {Reader} */
export function readWhole(field, text) {
  const plain = GROUPED.test(text) ? text.replaceAll(",", "") : text;
  if (/^\d+$/.test(plain)) return plain;
  throw new Problem({ field, detail: "enter a whole number, such as 15" });
}

/** An IP address and a port. An agent looks up no names. @type {Reader} */
export function readAddress(field, text) {
  const address = text.replace(/^localhost:/i, "127.0.0.1:");
  if (/^(\d+(\.\d+){3}|\[.+\]):\d+$/.test(address)) return address;
  throw new Problem({ field, detail: "enter an IP address and a port, such as 10.0.0.5:7100 or [::1]:80" });
}

/** @type {(field: string, text: string) => Record<string, string>} */
export function readLabels(field, text) {
  const labels = new Map();
  for (const item of text.split(",").filter((item) => item.trim())) {
    const [, name, value] = item.match(/^\s*([^=]+?)\s*=\s*(.*?)\s*$/) ?? [];
    if (!name) throw new Problem({ field, detail: "give each a name and a value, as in team=vision, run=42" });
    if (labels.has(name)) throw new Problem({ field, detail: `"${name}" is given twice` });
    labels.set(name, value);
  }
  return Object.fromEntries(labels);
}
