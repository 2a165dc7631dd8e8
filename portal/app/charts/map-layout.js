// Places sites so that distances on the map follow delays through the WAN. It uses no randomness and sorts its input,
// so a topology always looks the same.

const ROUNDS = 150;

/** @typedef {{between: string[], delay_us: number}} Edge */

/** @type {(names: string[], links: Edge[]) => number[][]} */
function distances(names, links) {
  const index = new Map(names.map((name, at) => [name, at]));
  const median = links.map((link) => link.delay_us).sort((a, b) => a - b)[links.length >> 1] || 1;
  const table = names.map((_, i) => names.map((_, j) => (i === j ? 0 : Infinity)));
  for (const { between, delay_us } of links) {
    const [a, b] = between.map((name) => index.get(name) ?? 0);
    // Compressed, or one ocean crossing would squeeze every metro area into a dot.
    const length = Math.min(1.8, Math.max(0.75, Math.cbrt(delay_us / median)));
    table[a][b] = table[b][a] = Math.min(table[a][b], length);
  }
  for (const [k, via] of table.entries()) {
    for (const row of table) for (let j = 0; j < row.length; j++) row[j] = Math.min(row[j], row[k] + via[j]);
  }
  const widest = table.flat().reduce((most, value) => (value < Infinity ? Math.max(most, value) : most), 1);
  return table.map((row) => row.map((value) => (value < Infinity ? value : widest * 0.7 + 1)));
}

/** @type {(a: number[], b: number[]) => number} */
const dot = (a, b) => a.reduce((sum, value, i) => sum + value * b[i], 0);

/**
 * Classical scaling: the two main axes of the distances, by power iteration. The longer comes first.
 * @param {number[][]} table
 */
function mainAxes(table) {
  const means = table.map((row) => dot(row, row) / row.length);
  const mean = means.reduce((sum, value) => sum + value, 0) / means.length;
  const centred = table.map((row, i) => row.map((value, j) => (means[i] + means[j] - mean - value * value) / 2));
  return [1, 2].map((seed) => {
    let [axis, size] = [table.map((_, i) => Math.sin(seed * (i + 1))), 0];
    for (let round = 0; round < 60; round++) {
      const next = centred.map((row) => dot(row, axis));
      size = Math.sqrt(dot(next, next));
      axis = next.map((value) => value / (size || 1));
    }
    centred.forEach((row, i) => row.forEach((_, j) => (row[j] -= size * axis[i] * axis[j])));
    // The nudge parts sites that have the same distances to all others.
    return axis.map((value, i) => value * Math.sqrt(size) + 0.01 * Math.sin(seed * 7 * (i + 1)));
  });
}

/**
 * @param {string[]} sites
 * @param {Edge[]} links
 * @returns {Map<string, [number, number]>} In units of about one link.
 */
export function layOut(sites, links) {
  const names = sites.toSorted();
  const table = distances(names, links);
  const [xs, ys] = mainAxes(table);
  // Stress majorisation: each site moves to where the others, the near ones most, would have it.
  for (let round = 0; round < ROUNDS && names.length > 1; round++) {
    for (const [i, row] of table.entries()) {
      let [x, y, weights] = [0, 0, 0];
      for (let j = 0; j < row.length; j++) {
        if (j === i) continue;
        const [dx, dy] = [xs[i] - xs[j], ys[i] - ys[j]];
        const apart = Math.sqrt(dx * dx + dy * dy) || 1e-6;
        const weight = 1 / (row[j] * row[j]);
        x += weight * (xs[j] + (row[j] * dx) / apart);
        y += weight * (ys[j] + (row[j] * dy) / apart);
        weights += weight;
      }
      [xs[i], ys[i]] = [x / weights, y / weights];
    }
  }
  return new Map(names.map((name, i) => [name, [xs[i], ys[i]]]));
}

/**
 * Fits a layout into a frame, lying or standing as the frame does, and parts sites that would touch.
 * @type {(layout: Map<string, [number, number]>, width: number, height: number) => Map<string, [number, number]>}
 */
export function fit(layout, width, height) {
  const places = [...layout.values()].map(([x, y]) => (width < height ? [y, x] : [x, y]));
  const frame = [width, height];
  const margin = layout.size > 12 ? 36 : 64;
  const ranges = [0, 1].map((axis) => [Math.min, Math.max].map((end) => end(...places.map((place) => place[axis]))));
  const scales = ranges.map(([low, high], axis) => (frame[axis] - 2 * margin) / Math.max(high - low, 0.5));
  for (const [axis, [low, high]] of ranges.entries()) {
    const scale = Math.min(scales[axis], 2 * scales[1 - axis]);
    for (const place of places) place[axis] = frame[axis] / 2 + (place[axis] - (low + high) / 2) * scale;
  }
  const room = Math.min(40, 0.45 * Math.sqrt((width * height) / places.length));
  for (let round = 0; round < 20; round++) {
    for (const [i, a] of places.entries()) {
      for (const b of places.slice(0, i)) {
        const apart = Math.hypot(a[0] - b[0], a[1] - b[1]) || 1;
        for (const axis of apart < room ? [0, 1] : []) {
          const push = (((a[axis] - b[axis]) / apart) * (room - apart)) / 2;
          [a[axis], b[axis]] = [a[axis] + push, b[axis] - push];
        }
      }
    }
  }
  return new Map([...layout.keys()].map((name, i) => [name, [places[i][0], places[i][1]]]));
}

/**
 * Gives each site, in this order, a label that covers no site and no other label, if there is room for one.
 * @type {(places: [name: string, at: number[], neighbours: number[][]][], width: number, height: number) => {name: string, x: number, y: number}[]}
 */
export function placeLabels(places, width, height) {
  const taken = places.map(([, [x, y]]) => [x - 6, y - 6, x + 6, y + 6]);
  return places.flatMap(([name, [x, y], neighbours]) => {
    const half = name.length * 3.4 + 2;
    const side = half + 8;
    const spots = [
      [0, -15],
      [0, 15],
      [side, 0],
      [-side, 0],
      [half, -14],
      [-half, -14],
      [half, 14],
      [-half, 14],
    ];
    /** How many of the site's own links would run through the label. @param {number[]} spot */
    const crossings = ([dx, dy]) =>
      neighbours.filter(([nx, ny]) => {
        const length = Math.hypot(nx - x, ny - y) || 1;
        return [10, 16, 24, 36].some(
          (far) => Math.abs(((nx - x) * far) / length - dx) < half && Math.abs(((ny - y) * far) / length - dy) < 7,
        );
      }).length;
    for (const [dx, dy] of spots.sort((a, b) => crossings(a) - crossings(b))) {
      const box = [x + dx - half, y + dy - 7, x + dx + half, y + dy + 7];
      if (box[0] < 0 || box[1] < 0 || box[2] > width || box[3] > height) continue;
      if (taken.some((other) => box[0] < other[2] && other[0] < box[2] && box[1] < other[3] && other[1] < box[3]))
        continue;
      taken.push(box);
      return [{ name, x: x + dx, y: y + dy }];
    }
    return [];
  });
}
