// Canvas helpers and the colours that the charts share.

export const SECONDS = 30;
export const INK = { text: "#e6ebf3", quiet: "#8a97ab", line: "#232c3b", page: "#0b0f16", bad: "#fb7185" };
const CHI_SQUARE_95 = 5.991;

/** A cleared context in CSS pixels, sharp on any screen. */
export function surface(canvas) {
  const [width, height, ratio] = [canvas.clientWidth, canvas.clientHeight, devicePixelRatio];
  const [across, down] = [Math.round(width * ratio), Math.round(height * ratio)];
  if (canvas.width !== across || canvas.height !== down) [canvas.width, canvas.height] = [across, down];
  const pen = canvas.getContext("2d");
  pen.reset();
  pen.scale(ratio, ratio);
  pen.font = "11px Inter, system-ui, sans-serif";
  pen.lineJoin = pen.lineCap = "round";
  return [pen, width, height];
}

export function stroke(pen, points, colour, width = 1, dash = []) {
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  Object.assign(pen, { strokeStyle: colour, lineWidth: width });
  pen.setLineDash(dash);
  pen.stroke();
  pen.setLineDash([]);
}

export function label(pen, text, x, y, colour = INK.quiet, textAlign = "left") {
  Object.assign(pen, { fillStyle: colour, textAlign, textBaseline: "middle" });
  pen.fillText(text, x, y);
}

/** The least of 1, 2 or 5 times a power of ten that is at least `value`. */
export function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].map((step) => step * power).find((step) => step >= value);
}

export const short = (value) => String(Number(value.toPrecision(8)));

/** The half axes and the angle of the ellipse that holds 95% of a Gaussian. */
export function ellipse([[xx, xy], [, yy]]) {
  const [mean, spread] = [(xx + yy) / 2, Math.hypot((xx - yy) / 2, xy)];
  const axis = (variance) => Math.sqrt(CHI_SQUARE_95 * Math.max(variance, 0));
  return { major: axis(mean + spread), minor: axis(mean - spread), angle: Math.atan2(2 * xy, xx - yy) / 2 };
}
