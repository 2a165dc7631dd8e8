// A form's values, and their conversion to what the API takes. A field has the API's name for it where there is one,
// so that the broker's complaint lands beside it.
import { useRef, useState } from "../vendor/hooks.js";
import { Problem } from "./api.js";
import { iso, ms } from "./format.js";
import { readAddress, readDecimal, readLabels, readWhole } from "./typed.js";

/** A quantity is held as text, such as "2.5 Gbit/s". @type {Record<string, Record<string, number>>} */
export const UNITS = {
  rate: { "Mbit/s": 1e6, "Gbit/s": 1e9, "Tbit/s": 1e12 },
  size: { MB: 1e6, GB: 1e9, TB: 1e12, PB: 1e15 },
  duration: { seconds: 1, minutes: 60, hours: 3600, days: 86_400 },
};
const FACTORS = Object.assign({}, ...Object.values(UNITS));

/**
 * @param {number | null | undefined} value
 * @param {"rate" | "size" | "duration"} kind
 */
export function asQuantity(value, kind) {
  if (value == null) return "";
  const units = Object.entries(UNITS[kind]);
  const suits = (/** @type {number} */ factor) => value >= factor && (kind !== "duration" || value % factor === 0);
  const [unit, factor] = units.findLast(([, factor]) => suits(factor)) ?? units[0];
  return `${value / factor} ${unit}`;
}

/**
 * The values of a list of rows. A key is what follows the row's name in a field's, such as `.rate_bps`.
 * @type {(name: string, rows: Values[]) => Values}
 */
export const asRows = (name, rows) =>
  Object.fromEntries([
    [`${name}.length`, rows.length],
    ...rows.flatMap((row, index) => Object.entries(row).map(([key, value]) => [`${name}[${index}]${key}`, value])),
  ]);

/**
 * For a datetime-local input.
 * @param {import("./format.js").Time | null | undefined} time
 */
export function asLocalTime(time) {
  if (time == null) return "";
  return iso(ms(time) - new Date(time).getTimezoneOffset() * 60_000)
    .slice(0, 19)
    .replace(/:00$/, "");
}

/** The value of a date or time that is partly filled in. The browser gives that as empty, which may mean "now". */
export const UNFINISHED = "unfinished";

/** @param {string} name */
export const unfinished = (name) => invalid(name, "this is unfinished: fill in every part of it");

/** @typedef {Record<string, any>} Values */

/** Its constructor uses hooks, so make one with `useForm`. */
export class Form {
  #update;
  #initial;

  /** @param {Values} initial */
  constructor(initial) {
    const [values, setValues] = useState(initial);
    const [error, setError] = useState(/** @type {Problem | undefined} */ (undefined));
    const [busy, setBusy] = useState(false);
    this.#initial = initial;
    this.values = values;
    this.error = error;
    this.busy = busy;
    this.#update = { setValues, setError, setBusy };
    /** The fields that are on screen, and so can show an error themselves. */
    this.shown = new Set();
    /** Each field's `inputmode`, which says how its text is read: as a `decimal`, or as a whole number if `numeric`. */
    this.modes = useRef(/** @type {Map<string, unknown>} */ (new Map())).current;
  }

  /**
   * The error, if it is about this field or about an item of its list that has no field of its own.
   * @param {string} name
   */
  errorAt(name) {
    const field = this.error?.field;
    const owner = this.shown.has(field) ? field : field?.replace(/\[\d+\].*/, "");
    return field === name || owner === name ? this.error : undefined;
  }

  /** @param {Values} values */
  set(values) {
    this.#update.setValues((old) => ({ ...old, ...values }));
    this.#update.setError(undefined);
  }

  /** @param {() => Promise<unknown>} action */
  async submit(action) {
    if (this.busy) return;
    this.#update.setBusy(true);
    this.#update.setError(undefined);
    try {
      await action();
    } catch (error) {
      this.#update.setError(Problem.from(error));
    }
    this.#update.setBusy(false);
  }

  /** @param {string} name */
  isEdited(name) {
    return (this.values[name] ?? "") !== (this.#initial[name] ?? "");
  }

  /**
   * The part of a request whose fields have been edited.
   * @template {Values} T
   * @param {T} request
   * @param {Values} [more] What else has been edited.
   */
  edits(request, more = {}) {
    const edited = [...Object.entries(request).filter(([name]) => this.isEdited(name)), ...Object.entries(more)];
    if (edited.every(([, value]) => value === undefined)) throw new Problem({ detail: "you have changed nothing" });
    return /** @type {Partial<T>} */ (Object.fromEntries(edited));
  }

  /** @param {string} name */
  text(name) {
    const text = String(this.values[name] ?? "").trim() || undefined;
    return text && this.modes.get(name) === "decimal" ? readDecimal(name, text) : text;
  }

  /** @param {string} name */
  lines(name) {
    return (this.text(name) ?? "")
      .split("\n")
      .map((line) => line.trim())
      .filter(Boolean);
  }

  /**
   * The name of each row of a list, with which the names of its fields begin.
   * @param {string} name
   */
  rows(name) {
    return Array.from({ length: this.values[`${name}.length`] ?? 0 }, (_, index) => `${name}[${index}]`);
  }

  /** @param {string} name */
  address(name) {
    return readAddress(name, this.need("text", name));
  }

  /** @param {string} name */
  labels(name) {
    return readLabels(name, this.text(name) ?? "");
  }

  /** @param {string} name */
  list(name) {
    return (
      this.text(name)
        ?.split(/[\s,]+/)
        .filter(Boolean) ?? []
    );
  }

  /**
   * A plain number, or a quantity in whole bit/s, bytes or seconds.
   * @param {string} name
   * @param {number} [parts] Counts a quantity in smaller parts: 1000 gives a duration in milliseconds.
   */
  number(name, parts = 1) {
    const [, amount, unit] = String(this.values[name] ?? "").match(/^(.*?)(?: ([A-Za-z/]+))?$/) ?? [];
    if (!amount.trim()) return undefined;
    const read = this.modes.get(name) === "numeric" ? readWhole : readDecimal;
    const typed = Number(read(name, amount.trim()));
    const value = unit ? Math.round(typed * FACTORS[unit] * parts) : typed;
    if (!(value >= 0 && value < 2 ** 63)) throw invalid(name, "enter a number, such as 10 or 2.5");
    return value;
  }

  /**
   * A limit in a change, where the API reads 0 as none. A typed 0 is refused, since it would mean the opposite.
   * @param {string} name
   */
  limit(name) {
    if (this.number(name) === 0) throw invalid(name, "enter more than 0, or leave it empty");
    return this.number(name) ?? 0;
  }

  /** @param {string} name */
  time(name) {
    if (this.values[name] === UNFINISHED) throw unfinished(name);
    return this.values[name] ? iso(this.values[name]) : undefined;
  }

  /**
   * @template {"text" | "number" | "time"} K
   * @param {K} kind
   * @param {string} name
   */
  need(kind, name) {
    const value = this[kind](name);
    if (value === undefined) throw invalid(name, "this is required");
    return /** @type {K extends "number" ? number : string} */ (value);
  }
}

/** @param {Values} initial */
export const useForm = (initial) => new Form(initial);

/** @type {(field: string, detail: string) => Problem} */
export const invalid = (field, detail) => new Problem({ field, detail });

/**
 * The request, or null while the form is incomplete.
 * @template T
 * @param {() => T} build
 */
export function draft(build) {
  try {
    return build();
  } catch (error) {
    if (error instanceof Problem) return null;
    throw error;
  }
}
