// Copies the browser's libraries from the pinned npm packages into app/vendor. With --check it only compares.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";

const ICONS = `activity arrow-right building cable calendar-clock calendar-range check chevron-right circle-alert
  circle-check copy download file folder heart-pulse inbox key-round layout-dashboard link list-checks log-out maximize
  menu minus network pause pencil play plus receipt rotate-cw scroll-text send server shield-check tags trash-2
  triangle-alert user users waypoints webhook wrench x`.split(/\s+/);

const read = (path) => readFileSync(new URL(`../node_modules/${path}`, import.meta.url), "utf8");
const module = (path) => read(path).replace(/\/\/# sourceMappingURL=.*\n?/, "");

function licence(name) {
  const { version } = JSON.parse(read(`${name}/package.json`));
  return `==== ${name} ${version} ====\n\n${read(`${name}/LICENSE`).trim()}\n`;
}

/** An icon's shapes, each as its tag and its attributes. */
function shapes(name) {
  const found = read(`lucide-static/icons/${name}.svg`).matchAll(/<(?!svg)(\w+)([^>]*)\/>/g);
  const attributes = (text) => [...text.matchAll(/([\w-]+)="([^"]*)"/g)].map(([, key, value]) => [key, value]);
  return [...found].map(([, tag, text]) => [tag, Object.fromEntries(attributes(text))]);
}

const iconNames = ICONS.map((name) => `"${name}"`).join(" | ");
const files = {
  "preact.js": module("preact/dist/preact.mjs"),
  "preact.d.ts": 'export * from "preact";\n',
  // A bare name would need an import map, which the content security policy forbids.
  "hooks.js": module("preact/hooks/dist/hooks.mjs").replace('from"preact"', 'from"./preact.js"'),
  "hooks.d.ts": 'export * from "preact/hooks";\n',
  "htm.js": module("htm/dist/htm.mjs"),
  "htm.d.ts": 'export { default } from "htm";\n',
  "icons.js": `export default {\n${ICONS.map((name) => `  "${name}": ${JSON.stringify(shapes(name))},\n`).join("")}};\n`,
  "icons.d.ts": `declare const icons: Record<${iconNames}, [string, object][]>;\nexport default icons;\n`,
  "LICENSES.txt": ["preact", "htm", "lucide-static"].map(licence).join("\n"),
};

const directory = new URL("../app/vendor/", import.meta.url);
mkdirSync(directory, { recursive: true });
for (const [name, text] of Object.entries(files)) {
  const file = new URL(name, directory);
  if (!process.argv.includes("--check")) writeFileSync(file, text);
  else if (readFileSync(file, "utf8") !== text) throw new Error(`app/vendor/${name} is stale: run "npm run vendor"`);
}
