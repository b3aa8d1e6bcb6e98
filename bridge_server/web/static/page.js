// Asks the server for its state once a second, and shows it.
// Names and errors come from clients, so text enters the page only as text nodes.

import { drawChart, figure } from "./chart.js";

const EVERY_MS = 1000;
const PATIENCE_MS = 20000;
const IDLE_S = 5;
const CLIENTS_SHOWN = 50;
const RETURN_TONES = { training: "blue", evaluation: "amber" };

const part = (id) => document.getElementById(id);
// With no user name or password, which fetch() refuses in an address.
const url = (path) => new URL(path, location.origin + location.pathname);
const whole = (value) => (value == null ? figure(value) : Math.round(value).toLocaleString("en"));

let curves = { version: null, returns: {}, stats: [] };
let latest = {};

function make(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

// Leaves alone what has not changed, so that an error can be selected and copied.
function fill(box, nodes) {
  nodes.forEach((node, index) => {
    const old = box.childNodes[index];
    if (!old) box.append(node);
    else if (old.nodeName === "TR") fill(old, [...node.childNodes]);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (box.childNodes.length > nodes.length) box.lastChild.remove();
}

function duration(seconds) {
  const two = (value) => String(Math.floor(value % 60)).padStart(2, "0");
  return `${Math.floor(seconds / 3600)}:${two(seconds / 60)}:${two(seconds)}`;
}

function showActivity(text, tone) {
  part("state").className = tone;
  if (part("state").textContent !== text) part("state").textContent = text;
}

function activity({ state, clients }) {
  if (state === "starting") return ["starting", "amber"];
  if (!clients && state !== "updating") return ["waiting for a simulator", "amber"];
  if (state === "waiting" || state === "building") return ["building the algorithm", "amber"];
  return [state === "serving" ? "serving" : "training", "teal"];
}

function showFigures(state) {
  const figures = [
    ["Mean return", figure(state.episode_return_mean)],
    ["Steps", whole(state.env_steps)],
    ["Steps a second", whole(state.steps_per_s)],
    ["Episodes", whole(state.episodes)],
    ["Iteration", whole(state.iteration)],
    ["Time", duration(state.elapsed_s ?? 0)],
  ];
  if (state.deadline_misses) figures.push(["Missed deadlines", whole(state.deadline_misses)]);
  if (state.policy_lag) figures.push(["Policy lag", whole(state.policy_lag)]);
  const tile = ([name, value]) => make("div", "", make("dt", "", name), make("dd", "", value));
  fill(part("figures"), figures.map(tile));

  const outside = Object.entries(state.out_of_bounds ?? {}).map(
    ([name, count]) => `${name} has been outside its Box ${whole(count)} times.`,
  );
  const notes = [...(state.notes ?? []), ...outside].slice(0, 6);
  fill(part("notes"), notes.map((note) => make("li", "", note)));
}

// Each of `shares` is [name, tone, amount].
function showShares(box, shares, word) {
  const total = shares.reduce((sum, [, , amount]) => sum + (amount ?? 0), 0);
  if (!total) return fill(box, [make("p", "quiet", "Nothing yet.")]);
  const bar = make("div", "bar");
  const rows = shares.filter(([, , amount]) => amount).map(([name, tone, amount]) => {
    bar.appendChild(make("i", tone)).style.flexGrow = (100 * amount) / total;
    return make("div", "share", make("span", `key ${tone}`, name), make("b", "", word(amount, total)));
  });
  fill(box, [bar, ...rows]);
}

function showAccounts({ time_s: time = {}, steps = {} }) {
  const parts = [
    ["Simulator", "teal", time.simulator],
    ["Inference", "amber", time.inference],
    ["Learner", "blue", time.learner],
  ];
  showShares(part("time"), parts, (amount, total) => `${whole((100 * amount) / total)}%`);
  const fates = [
    ["Trained", "blue", steps.trained],
    ["Queued", "grey", steps.queued],
    ["Evaluation", "amber", steps.evaluation],
    ...Object.entries(steps.dropped ?? {}).map(([why, count]) => [`Dropped: ${why}`, "red", count]),
  ];
  showShares(part("fates"), fates, whole);
}

function showClients({ simulators = [], address }) {
  const isTroubled = (about) => Boolean(about.last_error) || about.idle_s >= IDLE_S;
  const sorted = [...simulators].sort((one, other) => isTroubled(other) - isTroubled(one));
  const row = (about) => make("tr", "",
    make("td", "", about.name),
    make("td", "", about.inference_mode ?? ""),
    make("td", "", whole(about.steps)),
    about.idle_s >= IDLE_S
      ? make("td", "amber", `silent for ${whole(about.idle_s)} s`)
      : make("td", "", figure(about.steps_per_s)),
    make("td", "", about.latency_ms == null ? figure(null) : `${figure(about.latency_ms)} ms`),
    make("td", "", whole(about.open_episodes)),
    make("td", about.deadline_misses ? "amber" : "", whole(about.deadline_misses)),
    about.last_error ? make("td", "red", about.last_error) : make("td", "grey", "none"),
  );
  fill(part("clients"), sorted.slice(0, CLIENTS_SHOWN).map(row));
  const more = sorted.length > CLIENTS_SHOWN ? `and ${whole(sorted.length - CLIENTS_SHOWN)} more` : "";
  part("more-clients").textContent = sorted.length ? more : `None yet. They connect to ${address}.`;
}

function showCameras({ cameras }) {
  const box = part("cameras");
  part("camera-card").hidden = !cameras.length;
  while (box.children.length > cameras.length) box.lastChild.remove();
  cameras.forEach(({ name, client, shape, frame }, index) => {
    const view = box.children[index] ?? box.appendChild(make("figure", "", new Image(), make("figcaption", "")));
    const [image, caption] = view.children;
    const source = url(`camera/${index}.png?frame=${frame}`).href;
    if (image.complete && image.src !== source) image.src = source;
    image.alt = name;
    caption.textContent = caption.title = `${name}, ${shape.join("\u00d7")}, from ${client}`;
  });
}

// A curve gets a point for each iteration, which may be long. It ends at the figure of this moment.
function upToNow(points, value) {
  const isNewer = value != null && latest.env_steps > points.at(-1)[0];
  return isNewer ? [...points, [latest.env_steps, value]] : points;
}

function showCurves() {
  const charted = new Map(curves.stats);
  const values = new Map(Object.entries(latest.stats ?? {}));
  const names = [...new Set([...charted.keys(), ...values.keys()])];
  part("stats-card").hidden = !names.length;
  const charts = names.map((name) => make("div", charted.has(name) ? "chart" : ""));
  part("stats").replaceChildren(...names.map((name, index) => {
    const value = make("b", "", figure(values.get(name)));
    const heading = make("div", "", make("span", "quiet", name), value);
    return make("div", "stat", heading, charts[index]);
  }));
  charts.forEach((chart, index) => {
    const name = names[index];
    if (!charted.has(name)) return;
    drawChart(chart, [{ tone: "teal", points: upToNow(charted.get(name), values.get(name)) }], name);
  });

  // Last, because its height is what the others leave.
  const series = Object.entries(curves.returns).map(([name, points]) => ({
    name,
    tone: RETURN_TONES[name],
    points: name === "training" ? upToNow(points, latest.episode_return_mean) : points,
  }));
  const keys = series.map(({ name, tone }) => make("span", `key ${tone}`, name));
  fill(part("legend"), keys.length > 1 ? keys : []);
  if (series.length) drawChart(part("curve"), series, "The mean return, by steps");
  else fill(part("curve"), [make("p", "quiet", "The curve starts when episodes have ended.")]);
}

async function load(path) {
  const response = await fetch(url(path), { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function refresh() {
  let state;
  try {
    state = await load("state.json");
    if (state.curves_version !== curves.version) {
      curves = { ...(await load("curves.json")), version: state.curves_version };
    }
  } catch {
    curves.version = null; // The next server counts its versions anew.
    document.body.className = "stale";
    return showActivity("no answer from the server", "red");
  }
  latest = state;
  document.body.className = "";
  document.title = `${figure(state.episode_return_mean)} \u00b7 ${state.title}`;
  part("algo").textContent = state.algo ?? "bridge-server";
  part("title").textContent = state.title;
  showActivity(...activity(state));
  showFigures(state);
  showAccounts(state);
  showClients(state);
  showCameras(state);
  if (!document.querySelector(".chart:hover")) showCurves(); // Somebody is reading a point.
}

new ResizeObserver(showCurves).observe(part("curve"));
for (;;) {
  await refresh().catch(console.error);
  await new Promise((resolve) => setTimeout(resolve, EVERY_MS));
}
