// Asks the service for its state ten times a second, and keeps the last 30 s of it.

import { drawColourKey, drawErrors, drawSnr } from "./charts.js";
import { SECONDS, ellipse } from "./drawing.js";
import { Floor } from "./floor.js";
import { ask, byId, element, keepToken } from "./page.js";

const COLOURS = ["#4cc9f0", "#f9a05c", "#b794f6", "#6ee7a8", "#f783ac", "#f5e16b", "#7c9cff", "#5eead4"];
const TONES = {
  live: "good", replay: "warn", simulated: "info",
  tracking: "good", warming_up: "info", coasting: "warn", lost: "bad",
  ok: "good", replayed: "good", slow: "warn", silent: "warn", connecting: "warn",
};

const tracks = new Map();
const floor = new Floor(byId("floor"), choose);
let [chosen, sweeps, truth] = ["", [], []];
let shown = { now: -Infinity, model: {} };

function choose(station) {
  [chosen, sweeps, truth] = [station, [], []];
  if (tracks.has(station)) tracks.get(station).seeded = false;
}

function point({ time, x, y, status, covariance }) {
  const shape = ellipse(covariance);
  return { time, x, y, status, shape, radius: shape.major };
}

/** The service's own trajectory fills in what happened before this page looked. */
async function seed(station, track) {
  track.seeded = true;
  const response = await ask(`v1/stations/${encodeURIComponent(station)}/trajectory?past=${SECONDS}`);
  if (response.ok) track.points = (await response.json()).positions.map(point);
}

/** Give each point its error, once the truth on both sides of it has come. */
function judge(points) {
  let next = 1;
  for (const point of points) {
    while (next < truth.length && truth[next][0] < point.time) next++;
    if (next >= truth.length) return;
    const [[before, x0, y0], [after, x1, y1]] = [truth[next - 1], truth[next]];
    const share = (point.time - before) / (after - before);
    if (share >= 0 && after - before < 0.5) {
      point.error = Math.hypot(x0 + share * (x1 - x0) - point.x, y0 + share * (y1 - y0) - point.y);
    }
  }
}

function remember(state, asked) {
  const oldest = state.now - SECONDS;
  const names = new Set(state.stations.map(({ station }) => station));
  const startedAgain = state.now < shown.now - 1;
  for (const name of tracks.keys()) if (startedAgain || !names.has(name)) tracks.delete(name);
  for (const position of state.stations) {
    const taken = new Set([...tracks.values()].map(({ colour }) => colour));
    const colour = COLOURS.find((free) => !taken.has(free)) ?? COLOURS[tracks.size % COLOURS.length];
    const track = tracks.get(position.station) ?? { colour, points: [], seeded: false };
    track.points = [...track.points.filter(({ time }) => time > oldest && time < position.time), point(position)];
    tracks.set(position.station, track);
  }
  if (!names.has(chosen)) choose(state.stations[0]?.station ?? "");
  else if (startedAgain || state.model.id !== shown.model.id) choose(chosen);
  else if (asked === chosen && state.detail) {
    const fresh = state.detail.sweeps.map(([arrival, time, channel, ...snr]) => ({ arrival, time, channel, snr }));
    sweeps = [...sweeps, ...fresh].filter(({ time }) => time > oldest - 2);
    truth = [...truth, ...state.detail.truth].filter(([time]) => time > oldest);
    judge(tracks.get(chosen).points);
  }
  shown = state;
}

function showTone(node, word) {
  node.textContent = word.replace("_", " ");
  node.dataset.tone = TONES[word] ?? "bad";
}

/** Rows are kept and rewritten, so that a click does not land on a row that was just replaced. */
function fillTable(body, rows) {
  while (body.rows.length > rows.length) body.deleteRow(-1);
  return rows.map((texts, index) => {
    const row = body.rows[index] ?? body.insertRow();
    texts.forEach((text, column) => {
      const cell = row.cells[column] ?? row.insertCell();
      if (column === 1) showTone(cell, text);
      else if (cell.textContent !== text) cell.textContent = cell.title = text;
    });
    return row;
  });
}

function showTables({ stations, routers }) {
  byId("count").textContent = stations.length || "";
  const texts = stations.map((s) => [s.station, s.status, s.rate.toFixed(1), `${s.age.toFixed(1)} s`]);
  fillTable(byId("stations"), texts).forEach((row, index) => {
    const { station } = stations[index];
    Object.assign(row, { tabIndex: 0, ariaSelected: station === chosen, onpointerdown: () => choose(station) });
    row.onkeydown = ({ key }) => key === "Enter" && choose(station);
    row.style.setProperty("--colour", tracks.get(station).colour);
  });
  const health = routers.map((r) => [r.id, r.state, r.rate?.toFixed(1), r.sectors?.toFixed(0), r.lost_frames?.toFixed(0)]);
  fillTable(byId("routers"), health);
}

function showChosen(state) {
  const position = state.stations.find(({ station }) => station === chosen);
  byId("detail").hidden = !position;
  byId("snr-station").textContent = chosen;
  const [low, high] = drawSnr(byId("snr"), state, sweeps.toSorted((a, b) => a.time - b.time));
  [byId("snr-low").textContent, byId("snr-high").textContent] = [low, `${high} dB`];
  if (!position) return;
  const track = tracks.get(chosen);
  const error = position.truth ? track.points.findLast((point) => point.error !== undefined)?.error : undefined;
  const figures = {
    x: [position.x, "m"],
    y: [position.y, "m"],
    heading: [position.yaw === null ? null : (position.yaw * 180) / Math.PI, "°", 0],
    speed: [Math.hypot(...position.velocity), "m/s"],
    radius: [ellipse(position.covariance).major, "m"],
    last: error === undefined ? [position.age, "s", 1] : [error, "m"],
  };
  for (const [id, [value, unit, digits = 2]] of Object.entries(figures)) {
    byId(id).textContent = value === null ? "–" : value.toFixed(digits);
    byId(id).dataset.unit = value === null ? "" : unit;
  }
  byId("last-title").textContent = error === undefined ? "sweep age" : "error";
  byId("name").textContent = chosen;
  byId("legend").style.setProperty("--accent", track.colour);
  showTone(byId("status"), position.status);
  drawErrors(byId("errors"), track, state.now);
}

function show(state) {
  const streams = Object.entries(state.streams);
  const connected = streams.filter(([, word]) => word === "connected").length;
  if (state.origin) showTone(byId("origin"), state.origin);
  byId("link").textContent = `${connected} of ${streams.length} stream${streams.length > 1 ? "s" : ""} connected`;
  byId("model").textContent = [state.model.map, state.model.id].filter(Boolean).join(" · ");
  byId("clock").textContent = new Date(1000 * state.now).toLocaleString("sv");
  byId("empty").textContent = state.stations.length ? "" : `No station heard yet on ${Object.keys(state.streams).join(", ")}`;
  byId("truth-key").hidden = !state.stations.some(({ truth }) => truth);
  const refused = streams.filter(([, word]) => word === "refused").map(([address]) => `${address} refuses this service's keys`);
  byId("notices").replaceChildren(...[...refused, ...state.notices].map((text) => element("p", {}, text)));
  floor.draw(state, tracks, chosen, truth);
  showTables(state);
  showChosen(state);
}

async function refresh() {
  const asked = chosen;
  const query = new URLSearchParams({ station: asked });
  if (sweeps.length) query.set("sweeps_after", Math.max(...sweeps.map(({ arrival }) => arrival)));
  if (truth.length) query.set("truth_after", truth.at(-1)[0]);
  const response = await ask(`dashboard/state?${query}`);
  if (response.status === 401) {
    byId("login").showModal();
    await new Promise((resolve) => byId("login").addEventListener("close", resolve, { once: true }));
    return keepToken(byId("token").value);
  }
  const state = await response.json();
  if (!response.ok) throw new Error(state.detail);
  if (state.floor && !floor.map) {
    floor.setMap(await createImageBitmap(await (await ask("dashboard/floor.png")).blob()), state.floor);
  }
  remember(state, asked);
  document.body.classList.remove("offline");
  show(state);
  const unseeded = [chosen, ...tracks.keys()].find((name) => tracks.get(name)?.seeded === false);
  if (unseeded !== undefined) await seed(unseeded, tracks.get(unseeded));
}

async function run() {
  try {
    if (document.hidden) tracks.forEach((track) => (track.seeded = false));
    else await refresh();
    setTimeout(run, 100);
  } catch (error) {
    // Old positions must not pass for present ones.
    document.body.classList.add("offline");
    byId("link").textContent = `the service does not answer (${error.message})`;
    setTimeout(run, 1000);
  }
}

byId("fit").onclick = () => floor.fit();
drawColourKey(byId("snr-key"));
run();
