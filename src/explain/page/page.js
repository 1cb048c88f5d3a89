// Draws the page from its JSON. The trace's text enters the document only as text nodes.

/**
 * @typedef {{bytes: number, blocks: number, holders: [holder: number, bytes: number, blocks: number][]}} Holdings
 * @typedef {{segments: Piece<string>[], blocks: Piece<number>[]}} MemoryMap
 * @typedef {{line: number, nanoseconds: ?number, steps: number, reserved: ?number, live: Holdings, is_peak: boolean,
 *   failure: ?[size: number, caller: number], map: ?MemoryMap}} Moment
 * @typedef {{name: string, moments: Moment[], leaks: Holdings}} Place
 * @typedef {{trace: string, is_snapshot: boolean, remarks: string[], places: Place[],
 *   holders: Record<number, {name: string, stack: string[]} | undefined>}} Page
 */
/**
 * @template T
 * @typedef {[start: number, end: number, bytes: number, count: number, of: T]} Piece
 */

const COLOURS = [
  "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#d9c81e", "#5e3c99", "#8c564b", "#9bd38b",
];
const OTHERS = "#8d939b";
const CHART = { left: 84, right: 1188, top: 10, bottom: 256 };
const MAP = { length: 65536, rows: 8, width: 1200, rowHeight: 30 };

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const placeChoice = /** @type {HTMLSelectElement} */ (byId("place"));
const markChoice = /** @type {HTMLSelectElement} */ (byId("marks"));
const slider = /** @type {HTMLInputElement} */ (byId("moment"));
const byClock = /** @type {HTMLInputElement} */ (byId("clock"));

/** @type {Page} */
const page = JSON.parse(byId("data").textContent ?? "");
let place = page.places[0];
/** The holders that have a colour of their own. @type {number[]} */
let coloured = [];

/** @param {string} tag @param {(Node | string)[]} children */
function html(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

/** @param {string} tag @param {Record<string, string | number>} attributes @param {(Node | string)[]} children */
function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, String(value)));
  element.append(...children);
  return element;
}

/** @param {number} value @param {number} base @param {string[]} units */
function scaled(value, base, units) {
  const power = Math.max(0, units.findLastIndex((_, index) => value >= base ** index));
  return `${Number((value / base ** power).toFixed(1))} ${units[power]}`;
}

/** @param {number} size */
const bytes = (size) => scaled(size, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]);
/** @param {number} nanoseconds */
const time = (nanoseconds) => scaled(nanoseconds, 1000, ["ns", "µs", "ms", "s"]);
/** @param {number} number */
const count = (number) => number.toLocaleString("en");
/** @param {Holdings} list */
const amount = (list) => `${bytes(list.bytes)} in ${count(list.blocks)} block${list.blocks === 1 ? "" : "s"}`;
/** @param {number} holder */
const nameOf = (holder) => page.holders[holder]?.name ?? "(a small holder)";
/** @param {number} holder */
const colourOf = (holder) => COLOURS[coloured.indexOf(holder)] ?? OTHERS;
/** @param {Moment} moment */
const lineOf = (moment) => `${page.is_snapshot ? "event" : "line"} ${moment.line}`;
/** @param {Moment} moment */
const progress = (moment) => (byClock.checked ? (moment.nanoseconds ?? 0) : moment.steps);
const span = () => Math.max(1, ...place.moments.map(progress));

/** Where each moment stands in the chart. */
function positions() {
  const scale = (CHART.right - 8 - CHART.left) / span();
  return place.moments.map((moment) => CHART.left + progress(moment) * scale);
}

/** @param {number[]} distances */
const nearest = (distances) => distances.indexOf(Math.min(...distances));

/** @param {string} colour */
function swatch(colour) {
  const element = html("span");
  element.className = "swatch";
  element.style.background = colour;
  return element;
}

/** The holders that ever have the most, with the steadiest first, so that they lie at the bottom. */
function largestHolders() {
  /** @type {Map<number, {most: number, sum: number}>} */
  const sizes = new Map();
  for (const [holder, size] of place.moments.flatMap((moment) => moment.live.holders)) {
    const { most, sum } = sizes.get(holder) ?? { most: 0, sum: 0 };
    sizes.set(holder, { most: Math.max(most, size), sum: sum + size });
  }
  const largest = [...sizes].sort(([, a], [, b]) => b.most - a.most).slice(0, COLOURS.length);
  return largest.sort(([, a], [, b]) => b.sum / b.most - a.sum / a.most).map(([holder]) => holder);
}

/** @param {number} highest @param {(size: number) => number} y */
function axes(highest, y) {
  const parts = [];
  const sizeStep = 2 ** Math.max(0, Math.ceil(Math.log2(highest / 6)));
  for (let size = 0; size <= highest; size += sizeStep) {
    parts.push(svg("line", { class: "grid", x1: CHART.left, x2: CHART.right, y1: y(size), y2: y(size) }));
    parts.push(svg("text", { x: CHART.left - 8, y: y(size) + 4, "text-anchor": "end" }, bytes(size)));
  }
  const end = span();
  const decade = 10 ** Math.max(0, Math.floor(Math.log10(end / 8)));
  const step = decade * ([1, 2, 5].find((factor) => end / (decade * factor) <= 8) ?? 10);
  for (let value = 0; value <= end; value += step) {
    const x = CHART.left + (value / end) * (CHART.right - 8 - CHART.left);
    const anchor = x > CHART.right - 40 ? "end" : "middle";
    const label = byClock.checked ? time(value) : count(value);
    parts.push(svg("text", { x, y: CHART.bottom + 18, "text-anchor": anchor }, label));
  }
  const title = byClock.checked ? "time" : "allocations and frees, in order";
  const middle = (CHART.left + CHART.right) / 2;
  return [...parts, svg("text", { x: middle, y: CHART.bottom + 38, "text-anchor": "middle" }, title)];
}

function drawChart() {
  const { moments } = place;
  const xs = positions();
  const highest = 1.04 * Math.max(1, ...moments.map((moment) => Math.max(moment.live.bytes, moment.reserved ?? 0)));
  /** @param {number} size */
  const y = (size) => CHART.bottom - (size / highest) * (CHART.bottom - CHART.top);
  /** @param {(moment: Moment) => number} height */
  const stairs = (height) => {
    const steps = moments.map((moment, index) => `V${y(height(moment))}H${xs[index + 1] ?? CHART.right}`);
    return `M${xs[0]} ${CHART.bottom}${steps.join("")}V${CHART.bottom}Z`;
  };
  // Each layer reaches down to the axis, and the lower ones are drawn over it.
  const layers = coloured.map((holder, index) => {
    const below = coloured.slice(0, index + 1);
    const d = stairs(({ live }) => live.holders.reduce((sum, [id, size]) => sum + (below.includes(id) ? size : 0), 0));
    return svg("path", { class: "layer", d, fill: colourOf(holder) }, svg("title", {}, nameOf(holder)));
  });
  const failures = xs.filter((_, index) => moments[index].failure);
  byId("chart").replaceChildren(
    svg("path", { class: "reserved", d: stairs((moment) => moment.reserved ?? 0) }, svg("title", {}, "reserved")),
    ...axes(highest, y),
    svg("path", { d: stairs((moment) => moment.live.bytes), fill: OTHERS }, svg("title", {}, "other holders")),
    ...layers.reverse(),
    svg("line", { id: "cursor", y1: CHART.top, y2: CHART.bottom + 4 }),
    ...failures.map((x) => svg("line", { class: "failure", x1: x, x2: x, y1: 0, y2: CHART.bottom })),
  );
}

function drawLegend() {
  const entries = coloured.map((holder) => [colourOf(holder), nameOf(holder)]);
  if (place.moments.some(({ live }) => live.holders.some(([holder]) => !coloured.includes(holder)))) {
    entries.push([OTHERS, "other holders"]);
  }
  if (place.moments[0].reserved !== null) entries.push(["#ececec", "reserved, in no block"]);
  if (place.moments.some((moment) => moment.failure)) entries.push(["#c00", "failed allocation"]);
  byId("legend").replaceChildren(...entries.map(([colour, name]) => html("li", swatch(colour), name)));
}

/**
 * The rectangles of a piece, on each row that it reaches.
 * @param {Piece<unknown>} piece @param {Record<string, string | number>} attributes @param {string} title
 */
function rectangles([start, end], attributes, title) {
  const rowLength = MAP.length / MAP.rows;
  const scale = (MAP.width - 2) / rowLength;
  const parts = [];
  for (let row = Math.floor(start / rowLength); row * rowLength < end; row++) {
    const [from, to] = [Math.max(start - row * rowLength, 0), Math.min(end - row * rowLength, rowLength)];
    const width = Math.max((to - from) * scale, 1);
    const box = { x: 1 + from * scale, y: row * MAP.rowHeight + 3, width, height: MAP.rowHeight - 6 };
    parts.push(svg("rect", { ...box, ...attributes }, svg("title", {}, title)));
  }
  return parts;
}

/** @param {number} chosen */
function drawMap(chosen) {
  const index = nearest(place.moments.map((moment, other) => (moment.map ? Math.abs(other - chosen) : Infinity)));
  const moment = place.moments[index];
  const { segments, blocks } = moment.map ?? { segments: [], blocks: [] };
  const noun = moment.reserved === null ? "range" : "segment";
  byId("map").replaceChildren(
    ...segments.flatMap((piece) => {
      const [, , size, number, address] = piece;
      const what = number === 1 ? noun : `${count(number)} ${noun}s`;
      return rectangles(piece, { class: "segment" }, `${what} at ${address}: ${bytes(size)}`);
    }),
    ...blocks.flatMap((piece) => {
      const [, , size, number, holder] = piece;
      const what = number === 1 ? "" : ` in ${count(number)} blocks, the largest from`;
      return rectangles(piece, { class: "block", fill: colourOf(holder) }, `${bytes(size)}${what}: ${nameOf(holder)}`);
    }),
    ...segments.flatMap((piece) => rectangles(piece, { class: "outline" }, "")),
  );
  byId("map-note").textContent = [
    index === chosen ? "" : `This is the nearest map, that of ${lineOf(moment)}.`,
    moment.reserved === null ? "The trace has no segments, so blocks that lie close together form a range." : "",
    `The ${noun}s lie end to end by address, to scale, from row to row. Point at one, or at a block, for details.`,
  ].join(" ");
}

/** @param {string} id @param {Holdings} list */
function fillTable(id, list) {
  /** @param {number} size @param {number} blocks @param {Node} holder */
  const row = (size, blocks, holder) => {
    const cells = [bytes(size), `${Math.round((100 * size) / list.bytes)}%`, count(blocks), holder];
    return html("tr", ...cells.map((cell) => html("td", cell)));
  };
  const rest = { ...list };
  const rows = list.holders.map(([holder, size, blocks]) => {
    rest.bytes -= size;
    rest.blocks -= blocks;
    const name = [swatch(colourOf(holder)), nameOf(holder)];
    const frames = (page.holders[holder]?.stack ?? []).map((frame) => html("li", frame));
    if (!frames.length) return row(size, blocks, html("span", ...name));
    return row(size, blocks, html("details", html("summary", ...name), html("ol", ...frames)));
  });
  if (rest.blocks) rows.push(row(rest.bytes, rest.blocks, html("span", swatch(OTHERS), "other holders")));
  const header = html("tr", ...["Size", "Share", "Blocks", "Holder"].map((title) => html("th", title)));
  byId(id).replaceChildren(...(rows.length ? [header, ...rows] : []));
}

/** @param {number} index */
function showMoment(index) {
  const moment = place.moments[index];
  const { nanoseconds, failure, reserved } = moment;
  slider.value = markChoice.value = String(index);
  ["x1", "x2"].forEach((end) => byId("cursor").setAttribute(end, String(positions()[index])));
  const after = nanoseconds === null ? "" : `, after ${time(nanoseconds)}`;
  byId("when").textContent = `${moment.is_peak ? "The peak, at" : "At"} ${lineOf(moment)}${after}`;
  byId("failure").textContent = failure ? `An allocation of ${bytes(failure[0])} failed: ${nameOf(failure[1])}` : "";
  byId("summary").textContent = amount(moment.live) + (reserved === null ? "" : `, of ${bytes(reserved)} reserved`);
  drawMap(index);
  fillTable("holders", moment.live);
}

function showPlace() {
  place = page.places[placeChoice.selectedIndex];
  coloured = largestHolders();
  const last = place.moments.length - 1;
  slider.max = String(last);
  const marks = place.moments.flatMap((moment, index) => {
    const mark = moment.failure ? "failure" : moment.is_peak ? "peak" : index === last ? "end" : null;
    return mark ? [new Option(`${mark}, ${lineOf(moment)}`, String(index))] : [];
  });
  markChoice.replaceChildren(...marks);
  const title = page.is_snapshot ? "Live when the snapshot was taken" : "Leaks";
  byId("leaks-title").textContent = `${title}: ${place.leaks.blocks ? amount(place.leaks) : "none"}`;
  fillTable("leaks", place.leaks);
  drawChart();
  drawLegend();
  const failure = place.moments.findIndex((moment) => moment.failure);
  showMoment(failure >= 0 ? failure : place.moments.findIndex((moment) => moment.is_peak));
}

/** @param {PointerEvent} event */
function chooseByPointer(event) {
  if (event.buttons !== 1) return;
  const box = byId("chart").getBoundingClientRect();
  const x = ((event.clientX - box.left) / box.width) * MAP.width;
  showMoment(Math.max(0, positions().findLastIndex((start) => start <= x)));
}

document.title = byId("trace").textContent = `Memory of ${page.trace}`;
const remarks = place ? page.remarks : [...page.remarks, "The trace has no allocations."];
byId("remarks").append(...remarks.map((remark) => html("li", remark)));
if (place) {
  byId("main").hidden = false;
  byId("clock-label").hidden = place.moments[0].nanoseconds === null;
  placeChoice.append(...page.places.map(({ name }) => new Option(name)));
  const failed = page.places.findIndex(({ moments }) => moments.some(({ failure }) => failure));
  placeChoice.selectedIndex = Math.max(0, failed);
  placeChoice.addEventListener("change", showPlace);
  markChoice.addEventListener("change", () => showMoment(Number(markChoice.value)));
  slider.addEventListener("input", () => showMoment(slider.valueAsNumber));
  byClock.addEventListener("change", () => {
    drawChart();
    showMoment(slider.valueAsNumber);
  });
  byId("chart").addEventListener("pointerdown", chooseByPointer);
  byId("chart").addEventListener("pointermove", chooseByPointer);
  showPlace();
}
