import { html } from "./core/html.js";
import { App } from "./shell.js";
import { render } from "./vendor/preact.js";

render(html`<${App} />`, /** @type {HTMLElement} */ (document.getElementById("app")));
