// Where a tree's members go: in columns from left to right if those fit, and otherwise one below the other.

export const BOX_HEIGHT = 46;
const LEAST_BOX = 136;
const LEAST_GAP = 104;
const MOST_GAP = 240;
const INDENT = 28;
/** From the side of a box to the line that leaves it. */
const STEM = 12;
/** A narrower drawing has each hop's label above its box, and not beside it. */
const LABELS_BESIDE = 560;

/**
 * @typedef {{name: string, children: Member[]}} Member
 * @typedef {{x: number, y: number, room: number, stacked?: boolean}} Label A stacked one has a line on each side of `y`.
 * @typedef {{wire: string, arrow: string, label: Label}} Feed
 * @typedef {{name: string, x: number, y: number, feed?: Feed}} Spot
 * @typedef {{spots: Spot[], box: number}} Layout `box` is the width of each.
 */

/** @type {(member: Member) => number} */
const depthOf = ({ children }) => Math.max(0, ...children.map((child) => 1 + depthOf(child)));
/** @type {(member: Member) => number} */
const sizeOf = ({ children }) => children.reduce((sum, child) => sum + sizeOf(child), 1);
/** @type {(x: number, y: number) => string} */
const arrowRight = (x, y) => `M${x - 6},${y - 4}l5,4l-5,4`;

/** @type {(root: Member, box: number, gap: number) => Layout} */
function inColumns(root, box, gap) {
  /** @type {Spot[]} */
  const spots = [];
  let y = 0;
  /** @type {(member: Member, parent?: Spot) => void} */
  function put({ name, children }, parent) {
    const [x, middle] = [parent ? parent.x + box + gap : 0, y + BOX_HEIGHT / 2];
    const feed = parent && {
      wire: `M${x - gap},${parent.y + BOX_HEIGHT / 2}h${STEM}V${middle}H${x - 1}`,
      arrow: arrowRight(x, middle),
      label: { x: x - gap + STEM + 7, y: middle, room: gap - STEM - 16, stacked: true },
    };
    const spot = { name, x, y, feed };
    spots.push(spot);
    if (children.length === 0) y += BOX_HEIGHT + 10;
    for (const child of children) put(child, spot);
  }
  put(root);
  return { spots, box };
}

/**
 * The child that feeds most comes last and straight below its parent, so that a long chain needs no width.
 * @type {(root: Member, width: number) => Layout}
 */
function inRows(root, width) {
  const beside = width >= LABELS_BESIDE;
  const [box, pitch] = [beside ? 240 : Math.min(240, width - 4 * INDENT), BOX_HEIGHT + (beside ? 14 : 26)];
  /** @type {Spot[]} */
  const spots = [];
  /** @type {(member: Member, x: number, parent?: Spot) => void} */
  function put({ name, children }, x, parent) {
    const y = spots.length * pitch;
    const [left, middle] = [x + (beside ? box + STEM : 2 * STEM), y + BOX_HEIGHT / 2];
    const below = x === parent?.x;
    const feed = parent && {
      wire: `M${parent.x + STEM},${parent.y + BOX_HEIGHT}${below ? `V${y - 1}` : `V${middle}H${x - 1}`}`,
      arrow: below ? `M${x + STEM - 4},${y - 6}l4,5l4,-5` : arrowRight(x, middle),
      label: { x: left, y: beside ? middle + 4 : y - 6, room: width - left },
    };
    const spot = { name, x, y, feed };
    spots.push(spot);
    const sorted = children.toSorted((a, b) => sizeOf(a) - sizeOf(b));
    for (const child of sorted) {
      const goesOn = child === sorted.at(-1) && (sorted.length === 1 || child.children.length > 0);
      put(child, goesOn ? x : x + INDENT, spot);
    }
  }
  put(root, 0);
  return { spots, box };
}

/** @type {(root: Member, width: number) => Layout} */
export function layOut(root, width) {
  const depth = depthOf(root);
  const spare = width - (depth + 1) * LEAST_BOX - depth * LEAST_GAP;
  if (spare < 0) return inRows(root, width);
  const box = Math.min(200, LEAST_BOX + spare / (2 * depth + 1));
  return inColumns(root, box, Math.min(MOST_GAP, (width - (depth + 1) * box) / Math.max(1, depth)));
}

/**
 * Members that no hop reaches, side by side from this height down.
 * @type {(names: string[], top: number, box: number, width: number) => Spot[]}
 */
export function inGrid(names, top, box, width) {
  const across = Math.max(1, Math.floor((width + 10) / (box + 10)));
  return names.map((name, index) => ({
    name,
    x: (index % across) * (box + 10),
    y: top + Math.floor(index / across) * (BOX_HEIGHT + 10),
  }));
}
