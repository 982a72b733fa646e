// The floor: map, grid, routers, trails, ellipses and the truth.

import { INK, SECONDS, ellipse, label, roundUp, short, stroke, surface } from "./drawing.js";

const MARGIN = 34;
const TRAIL_PIECES = 12;
const ELLIPSE_SECONDS = 2;
const MOST_FULL_TRAILS = 4;
const SHORT_TRAIL_SECONDS = 4;

export class Floor {
  /** `view` is null while the whole floor is fitted, and { x, y, scale } once the user moves it. */
  constructor(canvas, onChoose) {
    Object.assign(this, { canvas, view: null, shown: null, extent: null, map: null, markers: [] });
    const pressed = new Map();
    const offset = ({ offsetX, offsetY }) => [offsetX - canvas.clientWidth / 2, offsetY - canvas.clientHeight / 2];
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.move(Math.exp(-event.deltaY / 500), offset(event));
    }, { passive: false });
    // Chromium takes a quick drag for a fling, whatever `touch-action` says, and swallows the next tap.
    canvas.addEventListener("touchmove", (event) => event.preventDefault(), { passive: false });
    canvas.onpointerdown = (event) => pressed.set(event.pointerId, offset(event));
    canvas.onpointerup = canvas.onpointerleave = ({ pointerId }) => pressed.delete(pointerId);
    canvas.onpointermove = (event) => {
      if (!pressed.has(event.pointerId)) return;
      const before = grip(pressed);
      const after = grip(pressed.set(event.pointerId, offset(event)));
      this.move(after.span / before.span, before.centre, after.centre);
    };
    canvas.addEventListener("click", ({ offsetX, offsetY }) => {
      const hit = this.markers.find(([x, y]) => Math.hypot(x - offsetX, y - offsetY) < 16);
      if (hit) onChoose(hit[2]);
    });
  }

  fit() {
    this.view = this.extent = null;
  }

  /** Zoom by `factor`, and bring what lay at `from` to `to`: pixels right and down from the centre. */
  move(factor, from = [0, 0], to = from) {
    if (!this.shown) return;
    const { x, y, scale: old } = this.shown;
    const scale = Math.min(Math.max(old * factor, 0.01), 5000);
    this.shown = this.view = { x: x + from[0] / old - to[0] / scale, y: y - from[1] / old + to[1] / scale, scale };
  }

  /** Recolour a ROS map for a dark page: walls light, free space faint, the unknown clear. */
  setMap(bitmap, { origin: [x, y, yaw], size: [width, height] }) {
    const image = new OffscreenCanvas(bitmap.width, bitmap.height);
    const pen = image.getContext("2d");
    pen.drawImage(bitmap, 0, 0);
    const pixels = pen.getImageData(0, 0, image.width, image.height);
    let [left, top, right, bottom] = [1, 1, 0, 0];
    for (let at = 0; at < pixels.data.length; at += 4) {
      const grey = pixels.data[at];
      const known = Math.abs(grey - 205) > 2;
      pixels.data.set([139, 156, 184, known ? 14 + (255 - grey) * 0.8 : 0], at);
      if (!known) continue;
      const [u, v] = [((at / 4) % image.width) / image.width, Math.floor(at / 4 / image.width) / image.height];
      [left, top, right, bottom] = [Math.min(left, u), Math.min(top, v), Math.max(right, u), Math.max(bottom, v)];
    }
    pen.putImageData(pixels, 0, 0);
    const corners = [left, right].flatMap((u) => [top, bottom].map((v) => {
      const [along, up] = [u * width, (1 - v) * height];
      return [x + along * Math.cos(yaw) - up * Math.sin(yaw), y + along * Math.sin(yaw) + up * Math.cos(yaw)];
    }));
    this.map = { image, x, y, yaw, width, height, corners };
  }

  /** The extent only grows, so that the picture does not zoom in and out as stations move. */
  fitted(state, width, height) {
    const bounds = state.model.bounds;
    const points = [
      ...(this.map?.corners ?? []),
      ...(bounds ? [bounds.slice(0, 2), bounds.slice(2)] : []),
      ...Object.values(state.model.routers),
      ...state.stations.filter(({ status }) => status !== "lost").map(({ x, y }) => [x, y]),
      ...(this.extent ?? []),
    ];
    if (!points.length) return { x: 0, y: 0, scale: 60 };
    this.extent = [Math.min, Math.max].map((most) => [0, 1].map((axis) => most(...points.map((p) => p[axis]))));
    const [[left, bottom], [right, top]] = this.extent;
    const room = (pixels, metres) => Math.max(pixels - 2 * MARGIN, 10) / Math.max(metres * 1.06, 2);
    const scale = Math.min(room(width, right - left), room(height, top - bottom));
    return { x: (left + right) / 2, y: (bottom + top) / 2, scale };
  }

  draw(state, tracks, chosen, truth) {
    const [pen, width, height] = surface(this.canvas);
    const { x, y, scale } = (this.shown = this.view ?? this.fitted(state, width, height));
    const place = (east, north) => [width / 2 + (east - x) * scale, height / 2 - (north - y) * scale];
    this.drawGrid(pen, place, width, height);
    if (this.map) this.drawMap(pen, place, scale);
    for (const [name, xy] of Object.entries(state.model.routers)) {
      const faults = state.routers.find(({ id }) => id === name)?.faults ?? {};
      drawRouter(pen, name, place(...xy), Object.keys(faults).length ? INK.bad : INK.text);
    }
    const colourOf = ({ station, status }) => (status === "lost" ? INK.quiet : tracks.get(station).colour);
    const ordered = state.stations.toSorted((a, b) => (a.station === chosen) - (b.station === chosen));
    for (const { station } of ordered) {
      const { points, colour } = tracks.get(station);
      const seconds = station === chosen || ordered.length <= MOST_FULL_TRAILS ? SECONDS : SHORT_TRAIL_SECONDS;
      drawTrail(pen, place, points.filter(({ time }) => time > state.now - seconds), colour, station === chosen, state.now);
    }
    if (tracks.has(chosen)) drawPastEllipses(pen, place, scale, tracks.get(chosen));
    pen.globalAlpha = 0.75;
    stroke(pen, truth.map(([, east, north]) => place(east, north)), INK.text, 1.25, [3, 5]);
    pen.globalAlpha = 1;
    for (const position of ordered) drawEllipse(pen, place, scale, position, colourOf(position), position.station === chosen);
    for (const position of ordered) drawStation(pen, place, position, colourOf(position), ordered.length <= 12 || position.station === chosen);
    this.markers = ordered.map((position) => [...place(position.x, position.y), position.station]).reverse();
  }

  drawGrid(pen, place, width, height) {
    const { x, y, scale } = this.shown;
    const step = roundUp(55 / scale);
    const lines = (centre, pixels) => {
      const first = Math.ceil((centre - pixels / 2 / scale) / step);
      return Array.from({ length: pixels / scale / step + 1 }, (_, index) => (first + index) * step);
    };
    for (const east of lines(x, width)) {
      const [across] = place(east, 0);
      stroke(pen, [[across, 0], [across, height - 22]], "#1a2230");
      if (across > 44 && across < width - 20) label(pen, `${short(east)} m`, across, height - 12, INK.quiet, "center");
    }
    for (const north of lines(y, height)) {
      const [, down] = place(0, north);
      stroke(pen, [[38, down], [width, down]], "#1a2230");
      if (down > 10 && down < height - 26) label(pen, `${short(north)} m`, 8, down);
    }
  }

  drawMap(pen, place, scale) {
    const { image, x, y, yaw, width, height } = this.map;
    pen.save();
    pen.translate(...place(x, y));
    pen.rotate(-yaw);
    pen.imageSmoothingEnabled = width * scale < image.width;
    pen.drawImage(image, 0, -height * scale, width * scale, height * scale);
    pen.restore();
  }
}

/** The middle of the first two pointers, and how far apart they are. One alone has a span of 1. */
function grip(pointers) {
  const [[x0, y0], [x1, y1] = [x0, y0]] = pointers.values();
  return { centre: [(x0 + x1) / 2, (y0 + y1) / 2], span: Math.hypot(x1 - x0, y1 - y0) || 1 };
}

function drawRouter(pen, name, [x, y], colour) {
  for (const radius of [1.5, 6, 11]) {
    pen.beginPath();
    pen.arc(x, y + 4, radius, ...(radius < 2 ? [0, 7] : [-2.4, -0.74]));
    Object.assign(pen, { strokeStyle: colour, lineWidth: 1.75 });
    pen.stroke();
  }
  label(pen, name, x, y + 17, colour, "center");
}

/** In a few pieces, each fainter with age. Time spent lost leaves no trail. */
function drawTrail(pen, place, points, colour, isChosen, now) {
  const length = Math.ceil(points.length / TRAIL_PIECES);
  for (let first = 0; first < points.length - 1; first += length) {
    const piece = points.slice(first, first + length + 1).filter(({ status }) => status !== "lost");
    if (!piece.length) continue;
    pen.globalAlpha = Math.max(1 - (0.8 * (now - piece[0].time)) / SECONDS, 0) * (isChosen ? 1 : 0.8);
    pen.lineCap = "butt";
    stroke(pen, piece.map(({ x, y }) => place(x, y)), colour, isChosen ? 2.5 : 1.5);
  }
  Object.assign(pen, { globalAlpha: 1, lineCap: "round" });
}

/** One every few seconds along the trail. Large ones would hide the floor, and are left out. */
function drawPastEllipses(pen, place, scale, { points, colour }) {
  Object.assign(pen, { strokeStyle: `${colour}40`, lineWidth: 1 });
  points.forEach(({ time, x, y, shape: { major, minor, angle } }, index) => {
    const due = Math.floor(time / ELLIPSE_SECONDS) > Math.floor(points[index - 1]?.time / ELLIPSE_SECONDS);
    if (!due || major * scale > 60) return;
    pen.beginPath();
    pen.ellipse(...place(x, y), major * scale, minor * scale, -angle, 0, 2 * Math.PI);
    pen.stroke();
  });
}

/** Only the chosen station's is filled: several fills would wash out the floor. */
function drawEllipse(pen, place, scale, { x, y, status, covariance }, colour, isChosen) {
  const { major, minor, angle } = ellipse(covariance);
  pen.beginPath();
  pen.ellipse(...place(x, y), major * scale, minor * scale, -angle, 0, 2 * Math.PI);
  Object.assign(pen, { fillStyle: `${colour}20`, strokeStyle: `${colour}${isChosen ? "c0" : "70"}`, lineWidth: 1 });
  pen.setLineDash(status === "tracking" ? [] : [4, 4]);
  if (isChosen && status !== "lost") pen.fill();
  pen.stroke();
  pen.setLineDash([]);
}

function drawStation(pen, place, position, colour, named) {
  const { station, status, yaw, truth } = position;
  const [x, y] = place(position.x, position.y);
  if (truth) {
    const [across, down] = place(...truth);
    stroke(pen, [[across, down], [x, y]], colour, 1, [1, 3]);
    stroke(pen, [[across - 5, down], [across + 5, down]], colour, 2);
    stroke(pen, [[across, down - 5], [across, down + 5]], colour, 2);
  }

  pen.save();
  pen.translate(x, y);
  pen.rotate(-(yaw ?? 0));
  pen.beginPath();
  if (yaw === null) pen.arc(0, 0, 5.5, 0, 2 * Math.PI);
  else for (const corner of [[10, 0], [-6, 7], [-3, 0], [-6, -7]]) pen.lineTo(...corner);
  pen.closePath();
  Object.assign(pen, { fillStyle: colour, strokeStyle: INK.page, lineWidth: 3 });
  pen.stroke();
  pen.fill();
  pen.restore();

  if (named) {
    const text = status === "tracking" ? station : `${station} (${status.replace("_", " ")})`;
    pen.font = "600 12px Inter, system-ui, sans-serif";
    Object.assign(pen, { strokeStyle: INK.page, lineWidth: 4, textAlign: "left", textBaseline: "middle" });
    const length = pen.measureText(text).width;
    const left = x + 14 + length < pen.canvas.clientWidth ? x + 14 : x - 14 - length;
    pen.strokeText(text, left, y - 16);
    label(pen, text, left, y - 16, colour);
  }
}
