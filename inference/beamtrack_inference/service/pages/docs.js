// Draws the OpenAPI document, with a form to try each route.

import { ask, askJson, byId, element } from "./page.js";

function typeOf(schema) {
  if (schema.$ref) return schema.$ref.split("/").at(-1);
  const choices = schema.anyOf ?? schema.oneOf;
  if (choices) return choices.map(typeOf).join(" or ");
  if (schema.enum) return schema.enum.join(" | ");
  return schema.items ? `list of ${typeOf(schema.items)}` : (schema.type ?? "any");
}

const row = (...cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell ?? "")));
const jsonType = (body) => body?.content?.["application/json"] && typeOf(body.content["application/json"].schema);
const field = (name, required) => element("span", {}, element("code", {}, name), required ? element("small", {}, " required") : "");

/** For the model that is served and a station that it hears now, by the last word of a route's path. */
async function examples() {
  const { now: time, stations, sectors, channels } = await askJson("dashboard/state");
  const [[router, direction, sender], { station = "", x = 0, y = 0, yaw } = {}] = [channels[0], stations[0]];
  const snr = Object.fromEntries(sectors.map((sector, index) => [sector, index % 20]));
  return {
    station,
    odometry: { time, x: 0, y: 0, yaw: 0 },
    reset: { x, y, yaw: yaw ?? 0 },
    locate: { sweeps: [{ time, router, direction: direction < 0 ? null : direction, sender, snr }] },
  };
}

function route(path, method, { description, parameters = [], requestBody, responses }) {
  const inputs = parameters.map(({ name, required }) => element("input", { name, required, ariaLabel: name }));
  const id = inputs.find(({ name }) => name === "id");
  const hint = requestBody && `JSON, ${requestBody.required ? "required" : "optional"}: ${jsonType(requestBody)}`;
  const body = hint && element("textarea", { rows: 4, placeholder: hint, ariaLabel: "body", required: requestBody.required });
  const output = element("pre", { role: "status" });

  /** The earlier answer goes at once, so that it cannot pass for this one. */
  const showing = (work) => async (event) => {
    event.preventDefault();
    output.textContent = "…";
    output.textContent = await work().catch((error) => `No answer from the service: ${error.message}`);
  };
  async function send() {
    const query = new URLSearchParams(inputs.filter((input) => input.value && input !== id).map(({ name, value }) => [name, value]));
    const target = path.slice(1).replace("{id}", encodeURIComponent(id?.value));
    const headers = { "Content-Type": "application/json" };
    const response = await ask(`${target}?${query}`, { method, headers, body: body?.value });
    const isJson = response.headers.get("content-type")?.includes("json");
    return `${response.status}\n${isJson ? JSON.stringify(await response.json(), null, 2) : await response.text()}`;
  }
  async function fill() {
    const example = await examples();
    if (id) id.value ||= example.station;
    if (body) body.value = JSON.stringify(example[path.split("/").at(-1)]);
    return "";
  }

  const rows = parameters.map((p, index) => row(field(p.name, p.required), typeOf(p.schema), p.description, inputs[index]));
  const example = id || body ? element("button", { type: "button", onclick: showing(fill) }, "Fill in an example") : "";
  return element("section", {},
    element("h2", {}, element("span", { className: "pill" }, method), path, element("span", {}, `→ ${jsonType(responses[200]) ?? "text"}`)),
    element("p", { className: "quiet" }, description),
    element("form", { onsubmit: showing(send) }, element("table", {}, ...rows), body ?? "", element("button", {}, "Send"), " ", example),
    output);
}

function shape(name, { description, properties, required = [] }) {
  const rows = Object.entries(properties).map(([key, s]) => row(field(key, required.includes(key)), typeOf(s), s.description));
  return element("section", {}, element("h2", {}, name), element("p", { className: "quiet" }, description ?? ""), element("table", {}, ...rows));
}

const { info, paths, components } = await askJson("openapi.json");
byId("description").textContent = info.description;
for (const [path, methods] of Object.entries(paths)) {
  for (const [method, operation] of Object.entries(methods)) byId("routes").append(route(path, method.toUpperCase(), operation));
}
for (const [name, schema] of Object.entries(components.schemas)) byId("routes").append(shape(name, schema));
