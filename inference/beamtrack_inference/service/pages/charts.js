// The chosen station's last 30 s: SNR by sector, and error beside uncertainty.

import { INK, SECONDS, label, roundUp, short, stroke, surface } from "./drawing.js";

const HELD_SECONDS = 2;
const PANELS_IN_A_ROW = 4;
const STOPS = [[24, 26, 66], [88, 38, 124], [183, 55, 121], [248, 124, 92], [252, 236, 170]];
const RAMP = Array.from({ length: 64 }, (_, step) => {
  const place = (step / 64) * (STOPS.length - 1);
  const [low, high] = [STOPS[Math.floor(place)], STOPS[Math.floor(place) + 1]];
  return [...low.map((value, part) => value + (high[part] - value) * (place % 1)), 255];
});

export function drawColourKey(canvas) {
  canvas.getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(RAMP.flat()), RAMP.length), 0, 0);
}

/** Whole multiples of 5 dB around nearly all of the SNRs. */
function snrRange(sweeps) {
  const heard = Float32Array.from(sweeps.slice(-150).flatMap(({ snr }) => snr.filter((value) => value !== null))).sort();
  if (!heard.length) return [0, 30];
  const low = 5 * Math.floor(heard[Math.floor(0.02 * heard.length)] / 5);
  return [low, Math.max(5 * Math.ceil(heard[Math.floor(0.99 * heard.length)] / 5), low + 5)];
}

/** One panel for each channel, with time across and sectors up. Gives the range of the colours. */
export function drawSnr(canvas, { channels, sectors, now }, sweeps) {
  const [pen, width, height] = surface(canvas);
  const range = snrRange(sweeps);
  const rows = Math.ceil(channels.length / PANELS_IN_A_ROW);
  const columns = Math.ceil(channels.length / rows);
  const [across, down] = [(width + 10) / columns, (height - 16) / rows];
  channels.forEach(([router, direction, sender], channel) => {
    const [x, y] = [(channel % columns) * across + 24, Math.floor(channel / columns) * down + 16];
    const [wide, high] = [Math.max(Math.floor(across - 38), 1), Math.max(down - 18, 1)];
    const shared = channels.filter(([name, , end]) => name === router && end === sender).length > 1;
    const title = sender === "router" ? `${router} sending` : router;
    label(pen, shared ? `${title}, ${["initiator", "responder"][direction] ?? "either"}` : title, x, y - 9, INK.text);
    pen.fillStyle = INK.page;
    pen.fillRect(x, y, wide, high);
    pen.imageSmoothingEnabled = false;
    const own = sweeps.filter((sweep) => sweep.channel === channel);
    pen.drawImage(heatMap(own, sectors.length, wide, now, range), x, y, wide, high);
    for (const share of high > 60 ? [0, 1 / 3, 2 / 3, 1] : []) {
      const row = Math.round(share * (sectors.length - 1));
      label(pen, sectors[row], x - 5, y + high * (1 - (row + 0.5) / sectors.length), INK.quiet, "right");
    }
    if (channel >= channels.length - columns) drawTimeAxis(pen, x, wide, y + high + 11);
  });
  return range;
}

/** Each sweep is shown until the next, so that a gap in the sweeps is a gap in the picture. */
function heatMap(sweeps, sectors, width, now, [low, high]) {
  const pixels = new ImageData(width, sectors);
  const column = (time) => Math.min(Math.max(Math.round(width * (1 - (now - time) / SECONDS)), 0), width);
  sweeps.forEach(({ time, snr }, index) => {
    const [first, end] = [column(time), column(Math.min(sweeps[index + 1]?.time ?? now, time + HELD_SECONDS))];
    snr.forEach((value, sector) => {
      if (value === null) return;
      const colour = RAMP[Math.min(Math.max(Math.floor((64 * (value - low)) / (high - low)), 0), 63)];
      for (let at = first; at < end; at++) pixels.data.set(colour, 4 * ((sectors - 1 - sector) * width + at));
    });
  });
  const image = new OffscreenCanvas(width, sectors);
  image.getContext("2d").putImageData(pixels, 0, 0);
  return image;
}

function drawTimeAxis(pen, x, width, y) {
  label(pen, `−${SECONDS} s`, x, y);
  label(pen, "now", x + width, y, INK.quiet, "right");
}

export function drawErrors(canvas, { points, colour }, now) {
  const [pen, width, height] = surface(canvas);
  const [left, top, bottom] = [46, 22, height - 18];
  const sizes = Float64Array.from(points, ({ radius, error }) => Math.max(radius, error ?? 0)).sort();
  const most = roundUp(Math.max(sizes[Math.floor(0.95 * sizes.length)] ?? 0, 0.01));
  const place = (time, metres) => [
    left + (width - left) * Math.max(1 - (now - time) / SECONDS, 0),
    bottom - (bottom - top) * Math.min(metres / most, 1),
  ];
  for (const metres of [0, most / 2, most]) {
    stroke(pen, [place(now - SECONDS, metres), place(now, metres)], INK.line);
    label(pen, `${short(metres)} m`, left - 6, place(now, metres)[1], INK.quiet, "right");
  }
  drawTimeAxis(pen, left, width - left, height - 6);
  label(pen, "95% radius", left, 7, colour);
  if (!points.length) return;
  stroke(pen, points.map(({ time, radius }) => place(time, radius)), colour, 1.25);
  pen.lineTo(...place(points.at(-1).time, 0));
  pen.lineTo(...place(points[0].time, 0));
  pen.fillStyle = `${colour}22`;
  pen.fill();
  const judged = points.filter(({ error }) => error !== undefined);
  if (!judged.length) return;
  stroke(pen, judged.map(({ time, error }) => place(time, error)), INK.text, 1.25);
  const mean = judged.reduce((sum, { error }) => sum + error, 0) / judged.length;
  label(pen, `error, mean ${mean.toFixed(2)} m`, width, 7, INK.text, "right");
}
