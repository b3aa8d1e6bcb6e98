// Line charts over steps, as SVG.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });

export function figure(value) {
  if (value == null) return "\u2013";
  const size = Math.abs(value);
  if (size >= 1e9 || (size && size < 1e-4)) return value.toExponential(2);
  const digits = size >= 10 ? { maximumFractionDigits: 1 } : { maximumSignificantDigits: 3 };
  return value.toLocaleString("en", digits);
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// Round numbers that enclose low and high, in about `count` intervals.
function ticks(low, high, count) {
  if (high - low <= Math.abs(high) * 1e-9) {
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

// Each of `series` is {tone, points}, where a point is [steps, value].
export function drawChart(box, series, label) {
  const points = series.flatMap((each) => each.points);
  const values = points.map((point) => point[1]);
  const [width, height] = [box.clientWidth, box.clientHeight];
  const isSmall = height < 150;
  const levels = ticks(Math.min(...values), Math.max(...values), isSmall ? 2 : 6);
  const last = Math.max(1, ...points.map((point) => point[0]));
  const left = 10 + 6.5 * Math.max(3, ...levels.map((level) => figure(level).length));
  const bottom = height - (isSmall ? 6 : 20);
  const x = (steps) => left + (steps / last) * (width - left - 6);
  const y = (value) => bottom - ((value - levels[0]) / (levels.at(-1) - levels[0])) * (bottom - 10);

  const svg = shape("svg", { role: "img", "aria-label": label });
  for (const level of levels) {
    svg.append(
      shape("line", { x1: left, x2: width, y1: y(level), y2: y(level) }),
      shape("text", { x: left - 8, y: y(level) + 4, "text-anchor": "end" }, figure(level)),
    );
  }
  const marks = isSmall ? [] : ticks(0, last, Math.max(2, width / 110));
  for (const steps of marks.filter((mark) => mark <= last && Number.isInteger(mark))) {
    const text = steps ? compact.format(steps) : "0 steps";
    svg.append(shape("text", { x: x(steps), y: height - 2, "text-anchor": "middle" }, text));
  }
  for (const { tone, points } of series) {
    const line = "M" + points.map(([steps, value]) => `${x(steps)},${y(value)}`).join("L");
    const [steps, value] = points.at(-1);
    svg.append(
      shape("path", { class: `area ${tone}`, d: `${line}V${bottom}H${x(points[0][0])}Z` }),
      shape("path", { class: `stroke ${tone}`, d: line }),
      shape("circle", { class: tone, cx: x(steps), cy: y(value), r: 3.5 }),
    );
  }

  const reading = svg.appendChild(shape("g", {}));
  svg.onpointerleave = () => reading.replaceChildren();
  svg.onpointermove = (event) => {
    const distance = (point) => Math.abs(x(point[0]) - event.offsetX);
    const [steps, value] = series[0].points.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    const anchor = x(steps) > width / 2 ? "end" : "start";
    const place = { x: x(steps), y: y(value) - 10, "text-anchor": anchor, class: "reading" };
    reading.replaceChildren(
      shape("circle", { class: series[0].tone, cx: x(steps), cy: y(value), r: 4 }),
      shape("text", place, `${figure(value)} at ${figure(steps)} steps`),
    );
  };
  box.replaceChildren(svg);
}
