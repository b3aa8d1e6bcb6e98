// Line charts over steps, as SVG. Pointing at a line, or touching it, gives its value.

import { make } from "./elements.js";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });
// For each box: what it shows, and where it is being read.
const charts = new WeakMap();

export function figure(value) {
  if (value == null) return "\u2013";
  const size = Math.abs(value);
  if (size >= 1e9 || (size && size < 1e-4)) return value.toExponential(2);
  const digits = size >= 10 ? { maximumFractionDigits: 1 } : { maximumSignificantDigits: 3 };
  return value.toLocaleString("en", digits);
}

// With all its digits, since the next tick may differ only in the last.
function tickLabel(value) {
  const size = Math.abs(value);
  if (size >= 1e7 || (size && size < 1e-4)) return value.toExponential();
  return value.toLocaleString("en", { maximumSignificantDigits: 12 });
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// Round numbers that enclose low and high, in about `count` intervals.
function ticks(low, high, count) {
  if (high - low <= Math.abs(high) * 1e-6) { // Less than that is rounding.
    const margin = Math.abs(high) / 10 || 1;
    [low, high] = [low === 0 ? 0 : low - margin, high + margin];
  }
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.floor(low / step);
  const length = Math.ceil(high / step) - first + 1 || 0;
  return Array.from({ length }, (_, index) => Number(((first + index) * step).toPrecision(12)));
}

const least = (items, measure) => items.reduce((a, b) => (measure(b) < measure(a) ? b : a));

// How far a place is from the line through `corners`.
function distance([x, y], corners) {
  return Math.min(...corners.map(([x1, y1], index) => {
    const [x0, y0] = corners[index - 1] ?? [x1, y1];
    const [dx, dy] = [x1 - x0, y1 - y0];
    const along = Math.max(0, Math.min(1, ((x - x0) * dx + (y - y0) * dy) / (dx * dx + dy * dy) || 0));
    return Math.hypot(x - x0 - along * dx, y - y0 - along * dy);
  }));
}

function showReading(box) {
  const { series, place, pointer } = charts.get(box);
  box.querySelectorAll(".reading, .mark").forEach((node) => node.remove());
  if (!pointer || !series.length) return;
  const { name, tone, points } = least(series, (each) => distance(pointer, each.points.map(place)));
  const point = least(points, (each) => Math.abs(place(each)[0] - pointer[0]));
  const [x, y] = place(point);
  const text = `${name ? `${name}: ` : ""}${figure(point[1])} at ${point[0].toLocaleString("en")} steps`;
  box.firstChild.append(shape("circle", { class: `mark ${tone}`, cx: x, cy: y, r: 4.5 }));
  const reading = box.appendChild(make("span", "reading", text));
  const left = Math.min(x - reading.offsetWidth / 2, box.clientWidth - reading.offsetWidth);
  reading.style.left = `${Math.max(0, left)}px`;
  reading.style.top = `${y - reading.offsetHeight - 10}px`;
}

let boxBeingRead = null;

function readAt(event) {
  const box = event.target.closest?.(".chart");
  if (boxBeingRead) {
    charts.get(boxBeingRead).pointer = null;
    showReading(boxBeingRead);
  }
  boxBeingRead = charts.has(box) ? box : null;
  if (!boxBeingRead) return;
  const { left, top } = box.getBoundingClientRect();
  charts.get(box).pointer = [event.clientX - left, event.clientY - top];
  showReading(box);
}

// A finger does not hover, so its reading stays until it touches something else.
document.addEventListener("pointerdown", readAt);
document.addEventListener("pointermove", readAt);

// Each of `series` is {name, tone, points}, where a point is [steps, value]. With no series, the
// box shows `label` instead.
export function drawChart(box, series, label) {
  const content = JSON.stringify([series, label, box.clientWidth, box.clientHeight]);
  if (charts.get(box)?.content === content) return;
  const place = series.length ? draw(box, series, label) : box.replaceChildren(make("p", "quiet", label));
  charts.set(box, { pointer: charts.get(box)?.pointer, content, series, place });
  showReading(box);
}

// Returns the function that gives a point's place in the box.
function draw(box, series, label) {
  const points = series.flatMap((each) => each.points);
  const values = points.map((point) => point[1]);
  const [width, height] = [box.clientWidth, box.clientHeight];
  const isSmall = height < 150;
  const levels = ticks(Math.min(...values), Math.max(...values), isSmall ? 2 : 6);
  const last = Math.max(1, ...points.map((point) => point[0]));
  const left = 10 + 6.5 * Math.max(3, ...levels.map((level) => tickLabel(level).length));
  const bottom = height - (isSmall ? 6 : 20);
  const x = (steps) => left + (steps / last) * (width - left - 6);
  const y = (value) => bottom - ((value - levels[0]) / (levels.at(-1) - levels[0])) * (bottom - 10);
  const place = ([steps, value]) => [x(steps), y(value)];

  const svg = shape("svg", { role: "img", "aria-label": label });
  for (const level of levels) {
    svg.append(
      shape("line", { x1: left, x2: width, y1: y(level), y2: y(level) }),
      shape("text", { x: left - 8, y: y(level) + 4, "text-anchor": "end" }, tickLabel(level)),
    );
  }
  const marks = isSmall ? [] : ticks(0, last, Math.max(3, width / 110));
  for (const steps of marks.filter((mark) => mark <= last && Number.isInteger(mark))) {
    const text = steps ? compact.format(steps) : "0 steps";
    svg.append(shape("text", { x: x(steps), y: height - 2, "text-anchor": "middle" }, text));
  }
  for (const { tone, points } of series) {
    const line = "M" + points.map(place).join("L");
    const [cx, cy] = place(points.at(-1));
    svg.append(
      shape("path", { class: `area ${tone}`, d: `${line}V${bottom}H${x(points[0][0])}Z` }),
      shape("path", { class: `stroke ${tone}`, d: line }),
      shape("circle", { class: tone, cx, cy, r: 3.5 }),
    );
  }
  box.replaceChildren(svg);
  return place;
}
