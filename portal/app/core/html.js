import htm from "../vendor/htm.js";
import { h } from "../vendor/preact.js";

/** Builds views. What is interpolated becomes text or a property, never markup. */
export const html = /** @type {(strings: TemplateStringsArray, ...values: unknown[]) => View} */ (htm.bind(h));
