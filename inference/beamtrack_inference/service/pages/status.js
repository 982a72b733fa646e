// What the dashboard shares with the collector's coverage page: states, tables and warnings.

import { byId, element } from "./page.js";

export const TONES = {
  live: "good", replay: "warn", simulated: "info",
  tracking: "good", warming_up: "info", coasting: "warn", lost: "bad",
  ok: "good", replayed: "good", labelling: "good", slow: "warn", silent: "warn", connecting: "warn",
  waiting: "quiet", "no report": "quiet", "not heard": "quiet",
};
const ZOOM_STEP = 1.5;

/** Text that has not changed is left alone, so that it can be selected, and is read aloud once. */
export function showText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function showTone(node, word) {
  showText(node, word.replace("_", " "));
  node.dataset.tone = TONES[word] ?? "bad";
}

/** Rows are kept and rewritten, so that a click does not land on a row that was just replaced. */
export function fillTable(body, rows) {
  while (body.rows.length > rows.length) body.deleteRow(-1);
  return rows.map((texts, index) => {
    const row = body.rows[index] ?? body.insertRow();
    texts.forEach((text, column) => {
      const cell = row.cells[column] ?? row.insertCell();
      if (column === 1) showTone(cell, text);
      else showText(cell, (cell.title = text ?? "–"));
    });
    return row;
  });
}

export function showNotices(notices) {
  if (byId("notices").textContent !== notices.join("")) byId("notices").replaceChildren(...notices.map((text) => element("p", {}, text)));
}

/** Old data must not pass for present. Call this from a timer, since a request may hang. */
export function showAge(server, shownSince, staleSeconds, failure) {
  byId("stale").hidden = Date.now() - shownSince < 1000 * staleSeconds && !failure;
  const since = new Date(shownSince).toLocaleTimeString("sv");
  if (!byId("stale").hidden) showText(byId("stale-cause"), `The ${server} has not answered since ${since}. ${failure}`);
}

export function wireZoom(floor) {
  byId("fit").onclick = () => floor.fit();
  byId("zoom-in").onclick = () => floor.move(ZOOM_STEP);
  byId("zoom-out").onclick = () => floor.move(1 / ZOOM_STEP);
}
