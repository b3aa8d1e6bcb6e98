// Asks the server for its state once a second, and shows it.

import { drawChart, figure } from "./chart.js";
import { fill, keepChildren, make, shown } from "./elements.js";

const EVERY_MS = 1000;
const PATIENCE_MS = 20000;
const IDLE_S = 5;
const MOST_SHOWN = { notes: 6, departed: 3, stats: 24, clients: 50 };
const RETURN_TONES = { training: "blue", evaluation: "amber" };
const RATES = ["win_rate", "draw_rate", "loss_rate"];
const ENDING_TONES = { finished: "blue", stopped: "amber", failed: "red" };

const part = (id) => document.getElementById(id);
// With no user name or password, which fetch() refuses in an address.
const url = (path) => new URL(path, location.origin + location.pathname);
const whole = (value) => (value == null ? figure(value) : Math.round(value).toLocaleString("en"));
// The figure that shows progress, with its name. In self-play the mean return cannot.
const headline = (state) => ("elo" in state ? ["Elo", state.elo] : ["Mean return", state.episode_return_mean]);
const shownOf = (name, items) => shown(part(`${name}-card`), items, MOST_SHOWN[name]);

let curves = { version: null, returns: {}, stats: [] };
let latest = null;
let heardAt = null;

function clockTime(seconds) {
  const then = new Date(1000 * seconds);
  const isToday = then.toDateString() === new Date().toDateString();
  return isToday ? then.toLocaleTimeString() : then.toLocaleString();
}

function duration(seconds) {
  const two = (value) => String(Math.floor(value % 60)).padStart(2, "0");
  return `${Math.floor(seconds / 3600)}:${two(seconds / 60)}:${two(seconds)}`;
}

function showActivity(text, tone, explanation = "") {
  part("state").className = part("explanation").className = tone;
  fill(part("state"), [new Text(text)]);
  fill(part("explanation"), explanation ? [new Text(explanation)] : []);
}

function activity({ state, clients, reason }) {
  if (state in ENDING_TONES) return [state, ENDING_TONES[state], reason];
  if (state === "starting") return ["starting", "amber"];
  if (!clients && state !== "updating") return ["waiting for a simulator", "amber"];
  if (state === "waiting" || state === "building") return ["building the algorithm", "amber"];
  return [state === "serving" ? "serving" : "training", "teal"];
}

function showSilence(isRefused) {
  if (!isRefused && latest?.state in ENDING_TONES) return;
  const age = heardAt ? ` What is shown is from ${clockTime(heardAt)}.` : "";
  document.body.className = "stale";
  if (isRefused) {
    showActivity("wrong token", "amber", `The server refuses this page's token. Reload to log in again.${age}`);
  } else {
    showActivity("no answer from the server", "red", `The server has died, or cannot be reached.${age}`);
  }
}

function showFigures(state) {
  const [measure, score] = headline(state);
  const figures = [
    [measure, figure(score)],
    ["Steps", whole(state.env_steps)],
    ["Steps a second", (state.steps_per_s < 10 ? figure : whole)(state.steps_per_s)],
    ["Episodes", whole(state.episodes)],
    ["Iteration", whole(state.iteration)],
    ["Time", duration(state.elapsed_s ?? 0)],
  ];
  if (state.deadline_misses) figures.push(["Missed deadlines", whole(state.deadline_misses)]);
  if (state.policy_lag) figures.push(["Policy lag", whole(state.policy_lag)]);
  const tile = ([name, value]) => make("div", "", make("dt", "", name), make("dd", "", value));
  fill(part("figures"), figures.map(tile));
}

function showNotes(state) {
  const outside = Object.entries(state.out_of_bounds ?? {}).map(
    ([name, count]) => `${name} has been outside its Box ${whole(count)} times.`,
  );
  const notes = [...(state.notes ?? []), ...outside];
  part("notes-card").hidden = !notes.length;
  fill(part("notes"), shownOf("notes", notes).map((note) => make("li", "", note)));
}

function showDeparted({ departed }) {
  const entry = ({ name, event, reason, at, times }) => make("li", "",
    make("b", "", name),
    make("span", event === "reconnected" ? "amber" : "red", ` ${event} `),
    make("span", "quiet", `at ${clockTime(at)}${times > 1 ? `, ${whole(times)} times in all` : ""}`),
    make("p", "", reason),
  );
  part("departed-card").hidden = !departed.length;
  fill(part("departed"), shownOf("departed", departed).map(entry));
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
    ["Past selves", "teal", steps.opponent],
    ...Object.entries(steps.dropped ?? {}).map(([why, count]) => [`Dropped: ${why}`, "red", count]),
  ];
  showShares(part("fates"), fates, whole);
}

function showClients({ simulators = [], address, state }) {
  const isTroubled = (about) => Boolean(about.last_error) || about.idle_s >= IDLE_S;
  const sorted = [...simulators].sort((one, other) => isTroubled(other) - isTroubled(one));
  const cells = (about) => [
    make("td", "", about.name),
    make("td", "", about.inference_mode ?? ""),
    make("td", "", whole(about.steps)),
    about.idle_s >= IDLE_S
      ? make("td", "amber", `silent for ${whole(about.idle_s)} s`)
      : make("td", "", figure(about.steps_per_s)),
    make("td", "", about.latency_ms == null ? figure(null) : `${figure(about.latency_ms)} ms`),
    make("td", "", whole(about.open_episodes)),
    make("td", about.deadline_misses ? "amber" : "", whole(about.deadline_misses)),
    about.last_error
      ? make("td", "red", `${clockTime(about.last_error_at)}: ${about.last_error}`)
      : make("td", "grey", "none"),
  ];
  // A narrow screen has no row of headings.
  const headings = part("headings").cells;
  const labelled = (cell, index) => Object.assign(cell, { abbr: headings[index].textContent });
  fill(part("clients"), shownOf("clients", sorted).map((about) => make("tr", "", ...cells(about).map(labelled))));
  part("clients-card").hidden = state in ENDING_TONES;
  part("headings").hidden = !sorted.length;
  fill(part("no-clients"), sorted.length ? [] : [new Text(`None is connected. They connect to ${address}.`)]);
}

function showCameras({ cameras, state }) {
  part("camera-card").hidden = !cameras.length;
  const create = () => make("figure", "", new Image(), make("figcaption", ""));
  keepChildren(part("cameras"), cameras, create, (view, { name, client, shape, frame, age_s }, index) => {
    const [image, caption] = view.children;
    const source = url(`camera/${index}.png?frame=${frame}`).href;
    const isOver = state in ENDING_TONES; // Its port is closing.
    if (image.complete && image.src !== source && !isOver) image.src = source;
    image.alt = name;
    const age = isOver ? "From before the end. " : age_s >= IDLE_S ? `${duration(age_s)} old. ` : "";
    fill(caption, [make("b", "amber", age), new Text(`${name}, ${shape.join("\u00d7")}, from ${client}`)]);
  });
}

// A curve gets a point for each iteration, which may be long. It ends at the figure of this moment.
function upToNow(points = [], value) {
  const isNewer = value != null && latest.env_steps > (points.at(-1)?.[0] ?? -1);
  return isNewer ? [...points, [latest.env_steps, value]] : points;
}

function showStats(state) {
  const charted = new Map(curves.stats);
  const rates = RATES.filter((name) => name in state).map((name) => [name, state[name]]);
  const values = new Map([...Object.entries(state.stats ?? {}), ...rates]);
  const names = [...new Set([...charted.keys(), ...values.keys()])];
  names.sort(new Intl.Collator("en", { numeric: true }).compare);
  part("stats-card").hidden = !names.length;
  const create = () => make("div", "stat", make("div", ""), make("div", "chart"));
  const visible = shownOf("stats", names);
  keepChildren(part("stats"), visible, create, ({ firstChild: heading }, name) => {
    fill(heading, [make("span", "quiet", name), make("b", "", figure(values.get(name)))]);
  });
  // Only now have they their widths.
  visible.forEach((name, index) => {
    const points = upToNow(charted.get(name), values.get(name));
    drawChart(part("stats").children[index].lastChild, points.length ? [{ tone: "teal", points }] : [], name);
  });
}

function whyNoCurve({ state, steps }) {
  if (state === "starting") return "The server is starting.";
  return steps?.received ? "No episode has been played from its start to its end yet." : "No step has come yet.";
}

function showReturns(state) {
  const [measure, score] = headline(state);
  const evaluated = "elo" in state ? null : state.evaluation?.episode_return_mean;
  const returns = {
    training: upToNow(curves.returns.training, score),
    // The status keeps an evaluation's result long after it, so that only begins the curve.
    evaluation: curves.returns.evaluation ?? upToNow([], evaluated),
  };
  const isNamed = returns.evaluation.length > 0;
  const series = Object.entries(returns)
    .filter(([, points]) => points.length)
    .map(([name, points]) => ({ name: isNamed ? name : "", tone: RETURN_TONES[name], points }));
  fill(part("legend"), isNamed ? series.map(({ name, tone }) => make("span", `key ${tone}`, name)) : []);
  fill(part("measure"), [new Text(measure)]);
  drawChart(part("curve"), series, series.length ? `${measure}, by steps` : whyNoCurve(state));
}

function showAll() {
  // The returns come last, because their height is what the others leave.
  const parts = [showFigures, showNotes, showDeparted, showAccounts, showClients, showCameras, showStats, showReturns];
  if (latest) parts.forEach((show) => show(latest));
}

function take(state) {
  [latest, heardAt] = [state, Date.now() / 1000];
  document.body.className = "";
  document.title = `${figure(headline(state)[1])} \u00b7 ${state.title}`;
  fill(part("algo"), [new Text(state.algo ?? "bridge-server")]);
  fill(part("title"), [new Text(state.title)]);
  showActivity(...activity(state));
  showAll();
}

async function load(path) {
  const headers = { "X-Requested-With": "fetch" };
  const response = await fetch(url(path), { headers, signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(await response.text(), { cause: response.status });
  return response.json();
}

async function refresh() {
  const asked = latest;
  let state;
  try {
    state = await load("state.json");
    if (state.curves_version !== curves.version) {
      curves = { ...(await load("curves.json")), version: state.curves_version };
    }
  } catch (error) {
    return showSilence(error.cause === 401);
  }
  if (latest === asked) take(state); // Otherwise the ending has come meanwhile.
}

// The server holds this request until the run ends, so even a page in the background learns how.
async function awaitEnding() {
  let ending = null;
  while (!ending) ending = await load("ending.json");
  curves = ending.curves;
  take(ending.state);
}

async function repeat(action) {
  for (;;) {
    await action();
    await new Promise((resolve) => setTimeout(resolve, EVERY_MS));
  }
}

for (const button of document.querySelectorAll("button")) {
  button.onclick = () => {
    button.ariaExpanded = button.ariaExpanded !== "true";
    showAll();
  };
}
new ResizeObserver(showAll).observe(document.querySelector("header"));
repeat(() => refresh().catch(console.error));
repeat(() => awaitEnding().catch(() => {})); // `refresh` tells of a server that does not answer.
