// Numbers, times and the broker's sentences, for people.

export const DASH = "–";

/**
 * @param {number} value
 * @param {string[]} units Each is a thousand times the one before.
 */
function scaled(value, units) {
  let step = 0;
  for (; value >= 999.5 && step < units.length - 1; step++) value /= 1000;
  return `${Number(value.toPrecision(3))} ${units[step]}`;
}

/** @param {number} bps */
export const rate = (bps) => scaled(bps, ["bit/s", "kbit/s", "Mbit/s", "Gbit/s", "Tbit/s"]);
/** @param {number} bytes */
export const size = (bytes) => scaled(bytes, ["B", "kB", "MB", "GB", "TB", "PB"]);
/** @param {number} microseconds */
export const delay = (microseconds) => scaled(microseconds, ["µs", "ms", "s"]);
/** @param {number} value */
export const count = (value) => value.toLocaleString("en");
/** @param {number} share */
export const percent = (share) => `${Number((share * 100).toFixed(share < 0.1 ? 1 : 0))}%`;

/** @param {number} bitSeconds */
export function reserved(bitSeconds) {
  const bitHours = bitSeconds / 3600;
  return bitHours < 1e9 ? `${rate(bitHours)}·h` : `${count(Number((bitHours / 1e9).toPrecision(4)))} Gbit/s·h`;
}

/**
 * @param {number} value
 * @param {string} noun
 */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {{amount: string, currency: string}} price */
export const money = ({ amount, currency }) =>
  `${amount.replace(/^\d+/, (whole) => BigInt(whole).toLocaleString("en"))} ${currency}`;

/**
 * In its two largest units.
 * @param {number} seconds
 */
export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  /** @type {(step: number, per: number, large: string, small: string) => string} */
  const pair = (step, per, large, small) => {
    const steps = Math.round(whole / step);
    return `${Math.floor(steps / per)} ${large}${steps % per ? ` ${steps % per} ${small}` : ""}`;
  };
  if (whole < 60) return `${whole} s`;
  if (whole < 600) return pair(1, 60, "min", "s");
  if (whole < 3570) return `${Math.round(whole / 60)} min`;
  return whole < 172_800 ? pair(60, 60, "h", "min") : pair(3600, 24, "d", "h");
}

/** @typedef {string | number} Time RFC 3339, or milliseconds. */

/** @param {Time} time */
export const ms = (time) => new Date(time).getTime();
/** @param {Time} time */
export const iso = (time) => new Date(time).toISOString();
/** @type {(from: Time, to: Time) => string} */
export const span = (from, to) => duration((ms(to) - ms(from)) / 1000);

/** @param {Time} time */
export function day(time) {
  const date = new Date(time);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return date.toLocaleDateString("en-GB", { day: "numeric", month: "short", year });
}

/** @param {Time} time */
export const clock = (time, seconds = false) => new Date(time).toTimeString().slice(0, seconds ? 8 : 5);

/**
 * In the browser's zone, with the date unless it is today.
 * @param {Time} time
 */
export function moment(time, seconds = false) {
  return day(time) === day(Date.now()) ? clock(time, seconds) : `${day(time)}, ${clock(time, seconds)}`;
}

/** @param {Time} time */
export function relative(time) {
  const seconds = (ms(time) - Date.now()) / 1000;
  if (Math.abs(seconds) < 60) return seconds > 0 ? `in ${duration(seconds)}` : "just now";
  const [step] = [86_400, 3600, 60].filter((step) => step === 60 || Math.abs(seconds) >= 2 * step);
  const text = duration(Math.round(Math.abs(seconds) / step) * step);
  return seconds > 0 ? `in ${text}` : `${text} ago`;
}

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
/** @param {string} code Such as `source_disk`. */
export const words = (code) => capital(code.replaceAll("_", " "));

/**
 * Spells out control characters, and those that reorder text, so that a name cannot pass for another.
 * @param {string} text
 */
export const inert = (text) =>
  text.replace(/[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu, (found) => `\\u{${found.charCodeAt(0).toString(16)}}`);

/**
 * The broker's words, with their times in the browser's zone.
 * @param {string} text
 */
export const prose = (text) =>
  inert(text).replace(/\b\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z/g, (time) => (ms(time) ? moment(time, true) : time));

/**
 * With a capital, unless it begins with the name of an endpoint or a path.
 * @param {string} text
 */
export const phrase = (text) =>
  /^\S+ - \S+:|^\S+ (is (up|down|degraded|recovering)$|moved to )/.test(text) ? prose(text) : capital(prose(text));

/** @param {string} text */
export const sentence = (text) => phrase(text).replace(/(?<![.?!])$/, ".");

/** @param {Api.Schema<"Place">} place */
export const endpointOf = (place) => (place.tenant ? `${place.tenant}/${place.endpoint}` : place.endpoint);
/** @param {Api.Schema<"Place">} place */
export const place = (place) => endpointOf(place) + (place.path == null ? "" : `:${inert(place.path)}`);
/** @param {string[]} names */
export const firstOf = ([first, ...rest]) => (rest.length > 0 ? `${first} and ${rest.length} more` : first);
/**
 * Those of a task or of a request, whether it has one or several.
 * @template T
 * @param {{destination?: T | null, destinations?: T[]}} copy
 */
export const destinationsOf = ({ destination, destinations }) =>
  destinations?.length ? destinations : destination ? [destination] : [];
/** @param {Api.Transfer | Api.Schedule} task */
export const journey = (task) => `${place(task.source)} → ${firstOf(destinationsOf(task).map(place))}`;
/** @param {{links: string[]}} path */
export const route = (path) => path.links.join(" › ") || "local";

export const ID = /([\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})/;
/**
 * An id begins with the time, so its end tells it from others.
 * @param {string} id
 */
export const shortId = (id) => id.slice(-8);
