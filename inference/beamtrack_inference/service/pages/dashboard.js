// Asks the service for its state ten times a second, and keeps the last 30 s of it.

import { drawColourKey, drawErrors, drawSnr } from "./charts.js";
import { SECONDS, ellipse } from "./drawing.js";
import { Floor } from "./floor.js";
import { ask, askJson, byId } from "./page.js";
import { TONES, fillTable, showAge, showNotices, showText, showTone, wireZoom } from "./status.js";

const COLOURS = ["#4cc9f0", "#f9a05c", "#b794f6", "#6ee7a8", "#f783ac", "#f5e16b", "#7c9cff", "#5eead4"];
const STALE_SECONDS = 1.5;

const [tracks, colours] = [new Map(), new Map()];
export const floor = new Floor(byId("floor"), pick);
let [chosen, sweeps, truth] = [new URLSearchParams(location.search).get("station") ?? "", [], []];
let shown = { now: -Infinity, model: {}, floor: null };
/** When the state that is shown was asked for, and why the last request failed, if it did. */
let [shownSince, failure] = [Date.now(), ""];

function choose(station) {
  [chosen, sweeps, truth] = [station, [], []];
  if (tracks.has(station)) tracks.get(station).seeded = false;
}

/** The user's choice goes into the address, so that it outlives a reload. */
function pick(station) {
  history.replaceState(null, "", `?${new URLSearchParams({ station })}`);
  choose(station);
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
    if (!colours.has(position.station)) colours.set(position.station, COLOURS[colours.size % COLOURS.length]);
    const track = tracks.get(position.station) ?? { colour: colours.get(position.station), points: [], seeded: false };
    track.points = [...track.points.filter(({ time }) => time > oldest && time < position.time), point(position)];
    tracks.set(position.station, track);
  }
  if (!chosen) choose(state.stations[0]?.station ?? "");
  else if (!names.has(chosen) || startedAgain || state.model.id !== shown.model.id) choose(chosen);
  else if (asked === chosen && state.detail) {
    const fresh = state.detail.sweeps.map(([arrival, time, channel, ...snr]) => ({ arrival, time, channel, snr }));
    sweeps = [...sweeps, ...fresh].filter(({ time }) => time > oldest - 2);
    truth = [...truth, ...state.detail.truth].filter(([time]) => time > oldest);
    judge(tracks.get(chosen).points);
  }
  shown = state;
}

function showTables({ stations, routers }) {
  byId("count").textContent = stations.length || "";
  const texts = stations.map((s) => [s.station, s.status, s.rate.toFixed(1), `${s.age.toFixed(1)} s`]);
  fillTable(byId("stations"), texts).forEach((row, index) => {
    const { station, reason } = stations[index];
    Object.assign(row, { tabIndex: 0, title: reason ?? "", ariaSelected: station === chosen, onclick: () => pick(station) });
    row.onkeydown = ({ key }) => key === "Enter" && pick(station);
    row.style.setProperty("--colour", tracks.get(station).colour);
  });
  byId("router-count").textContent = routers.length;
  fillTable(byId("routers"), routers.map(({ id, state, faults, rate, sectors, lost_frames }) => {
    // A router may send well, and yet no longer fit the model.
    const word = (TONES[state] === "good" && Object.values(faults)[0]) || state;
    return [id, word, rate?.toFixed(1), sectors?.toFixed(0), lost_frames?.toFixed(0)];
  }));
}

/** Each as its value, unit and digits. A model that gives no velocity answers with exactly zero. */
function figures({ x, y, yaw, velocity, covariance, age, truth }) {
  const speed = Math.hypot(...velocity);
  return {
    x: [x, "m"],
    y: [y, "m"],
    heading: yaw === null ? [] : [(yaw * 180) / Math.PI, "°", 0],
    speed: speed === 0 && yaw === null ? [] : [speed, "m/s"],
    radius: [ellipse(covariance).major, "m"],
    last: truth ? [Math.hypot(truth[0] - x, truth[1] - y), "m"] : [age, "s", 1],
  };
}

function showChosen(state) {
  const position = state.stations.find(({ station }) => station === chosen);
  const track = tracks.get(chosen) ?? { points: [], colour: COLOURS[0] };
  byId("detail").hidden = !chosen;
  byId("name").textContent = byId("snr-station").textContent = chosen;
  showTone(byId("status"), position?.status ?? "not heard");
  showText(byId("reason"), position?.reason ?? "");
  byId("last-title").textContent = position?.truth ? "error" : "sweep age";
  const known = position ? figures(position) : {};
  for (const cell of document.querySelectorAll("dd")) {
    const [value, unit = "", digits = 2] = known[cell.id] ?? [];
    [cell.textContent, cell.dataset.unit] = [value?.toFixed(digits) ?? "–", unit];
  }
  byId("legend").style.setProperty("--accent", track.colour);
  const [low, high] = drawSnr(byId("snr"), state, sweeps.toSorted((a, b) => a.time - b.time));
  [byId("snr-low").textContent, byId("snr-high").textContent] = [low, `${high} dB`];
  drawErrors(byId("errors"), track, state.now);
}

function show(state) {
  const streams = Object.entries(state.streams);
  const connected = streams.filter(([, word]) => word === "connected").length;
  showTone(byId("origin"), state.origin ?? "waiting");
  showText(byId("link"), `${connected} of ${streams.length} stream${streams.length > 1 ? "s" : ""} connected`);
  byId("link").className = connected < streams.length ? "bad" : "quiet";
  showText(byId("model"), [state.model.map, state.model.id].filter(Boolean).join(" · "));
  byId("clock").textContent = new Date(1000 * state.now).toLocaleString("sv");
  showText(byId("empty"), state.stations.length ? "" : `No station heard yet on ${Object.keys(state.streams).join(", ")}`);
  byId("truth-key").hidden = !state.stations.some(({ truth }) => truth);
  const refused = streams.filter(([, word]) => word === "refused").map(([address]) => `${address} refuses this service's keys`);
  showNotices([...refused, ...state.notices]);
  showTables(state);
  showChosen(state);
  floor.draw(state, tracks, chosen, truth);
}

/** A restarted service may have another map, or none. */
async function followMap(state) {
  if (JSON.stringify(state.floor) !== JSON.stringify(shown.floor)) {
    floor.map = null;
    if (state.floor) floor.setMap(await createImageBitmap(await (await ask("dashboard/floor.png")).blob()), state.floor);
    floor.fit();
  } else if (state.model.id !== shown.model.id) floor.extent = null;
}

async function refresh() {
  const [asked, since] = [chosen, Date.now()];
  const query = new URLSearchParams({ station: asked });
  if (sweeps.length) query.set("sweeps_after", Math.max(...sweeps.map(({ arrival }) => arrival)));
  if (truth.length) query.set("truth_after", truth.at(-1)[0]);
  const state = await askJson(`dashboard/state?${query}`);
  await followMap(state);
  remember(state, asked);
  show(state);
  [shownSince, failure] = [since, ""];
  const unseeded = [chosen, ...tracks.keys()].find((name) => tracks.get(name)?.seeded === false);
  if (unseeded !== undefined) await seed(unseeded, tracks.get(unseeded));
}

async function run() {
  try {
    if (document.hidden) tracks.forEach((track) => (track.seeded = false));
    else await refresh();
    setTimeout(run, 100);
  } catch (error) {
    failure = error.message;
    tracks.forEach((track) => (track.seeded = false));
    setTimeout(run, 1000);
  }
}

wireZoom(floor);
document.onvisibilitychange = () => showAge("service", shownSince, STALE_SECONDS, failure);
setInterval(document.onvisibilitychange, 100);
drawColourKey(byId("snr-key"));
run();
