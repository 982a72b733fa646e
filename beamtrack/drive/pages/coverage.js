// Asks the collector twice a second where it has labelled sweeps, and draws them on the floor.

import { INK } from "./drawing.js";
import { Floor } from "./floor.js";
import { ask, askJson, byId } from "./page.js";
import { fillTable, showAge, showNotices, showText, showTone, wireZoom } from "./status.js";

const [ENOUGH, FEW, NONE] = ["#3b82c4", "#f9a05c", "#2a3446"];
const POLL_SECONDS = 0.5;
const STALE_SECONDS = 3;
const NO_ELLIPSE = [[0, 0], [0, 0]];

class CoveredFloor extends Floor {
  /** A disc for each cell, and in it a wedge for each heading. One path for each colour is quick. */
  drawGrid(pen, place, width, height) {
    super.drawGrid(pen, place, width, height);
    const radius = 0.47 * state.cell * this.shown.scale;
    const paths = { [NONE]: new Path2D(), [FEW]: new Path2D(), [ENOUGH]: new Path2D() };
    for (const [east, north, ...counts] of state.cells) {
      const [x, y] = place(east, north);
      const turn = (2 * Math.PI) / counts.length;
      counts.forEach((count, heading) => {
        const path = paths[count >= state.enough ? ENOUGH : count ? FEW : NONE];
        path.moveTo(x, y);
        path.arc(x, y, radius, -(heading + 0.5) * turn, -(heading - 0.5) * turn);
      });
    }
    for (const [colour, path] of Object.entries(paths)) {
      pen.fillStyle = colour;
      pen.fill(path);
    }
  }
}

const floor = new CoveredFloor(byId("floor"), () => {});
let [state, shownSince, failure] = [null, Date.now(), ""];
let drawn = {};

function draw() {
  if (!state || (drawn.state === state && drawn.view === floor.view)) return;
  drawn = { state, view: floor.view };
  const stations = state.stations.filter(({ pose }) => pose).map(({ name, pose: [x, y, yaw], labelling }) => (
    { station: name, x, y, yaw, covariance: NO_ELLIPSE, status: labelling ? "tracking" : "no labels" }
  ));
  const tracks = new Map(stations.map(({ station }) => [station, { points: [], colour: INK.text }]));
  const ends = [Math.min, Math.max].flatMap((most) => [0, 1].map((axis) => most(...state.cells.map((cell) => cell[axis]))));
  floor.draw({ stations, model: { bounds: state.cells.length ? ends : null, routers: {} } }, tracks, "", []);
}

async function refresh() {
  const since = Date.now();
  const fresh = await askJson("coverage/state");
  // After a failure, this may be another collector with another map.
  if (!state || failure) {
    floor.map = null;
    if (fresh.floor) floor.setMap(await createImageBitmap(await (await ask("coverage/floor.png")).blob()), fresh.floor);
  }
  [state, shownSince, failure] = [fresh, since, ""];
  const counts = state.cells.flatMap((cell) => cell.slice(2)).filter(Boolean);
  const thin = counts.filter((count) => count < state.enough).length;
  showText(byId("progress"), `${state.labelled} labelled sweeps; too few in ${thin} of the ${counts.length} wedges driven`);
  showTone(byId("origin"), state.origin);
  showText(byId("map"), state.map);
  showText(byId("enough"), `${state.enough}`);
  showNotices(Object.entries(state.alarms).map(([name, cause]) => `${name}: ${cause}`));
  fillTable(byId("robots"), state.stations.map(({ name, labelling, rate }) => [name, labelling ? "labelling" : "no labels", rate.toFixed(1)]));
  fillTable(byId("routers"), state.routers.map(([name, word, rate, sectors, lost]) => [name, word, rate.toFixed(1), sectors.toFixed(0), `${lost}`]));
}

async function run() {
  try {
    if (!document.hidden) await refresh();
  } catch (error) {
    failure = error.message;
  }
  setTimeout(run, 1000 * POLL_SECONDS);
}

wireZoom(floor);
setInterval(() => {
  showAge("collector", shownSince, STALE_SECONDS, failure);
  draw();
}, 100);
run();
