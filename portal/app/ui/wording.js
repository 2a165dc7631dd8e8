// The broker's errors and warnings, as every form and notice words them.
import { sentence } from "../core/format.js";
import { html } from "../core/html.js";
import { code } from "./layout.js";
import { notice } from "./status.js";

/** Advice that names a flag or a field of the API, and the same for the portal's controls. */
const ADVICE = [
  ["set `unchecked`", "tick “Skip the checks”"],
  ["--links outside sends the contents", "“Follow those that point outside”, under Publishing, sends the contents"],
  ["--replace swaps it for the new one", "“Replace”, under Publishing, swaps it for the new one"],
  ["needs `replace`", "needs “Replace”"],
  ["name it with --source-base", "name it as “Base at the source”, under Sending less"],
  ["beyond --keep", "beyond the number to keep"],
  ["at most 120000 ms", "at most 2 minutes"],
  ["at most 21600000 ms", "at most 6 hours"],
  ["credentials are one line: CLIENT_ID:CLIENT_SECRET", "the id and the secret are each one word of ASCII"],
];

/**
 * The broker puts commands and fields between backticks.
 * @param {string} text
 */
export const withCode = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? code(part) : part));

/** @param {string} text */
export const explained = (text) =>
  withCode(sentence(ADVICE.reduce((text, [from, to]) => text.replace(from, to), text)));

/** @type {(tone: import("./status.js").Tone, text: string) => View} */
export const explanation = (tone, text) => notice(tone, html`<p>${explained(text)}</p>`);

/** @param {{warnings?: string[]}} task */
export const warningsOf = ({ warnings = [] }) => warnings.map((text) => explanation("warn", text));
