// Draws the OpenAPI document, with a form to try each route.

import { ask, byId, element, keepToken } from "./page.js";

function typeOf(schema) {
  if (schema.$ref) return schema.$ref.split("/").at(-1);
  const choices = schema.anyOf ?? schema.oneOf;
  if (choices) return choices.map(typeOf).join(" or ");
  if (schema.enum) return schema.enum.join(" | ");
  return schema.items ? `list of ${typeOf(schema.items)}` : (schema.type ?? "any");
}

const row = (...cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell ?? "")));
const jsonType = (body) => body?.content?.["application/json"] && typeOf(body.content["application/json"].schema);

function route(path, method, { description, parameters = [], requestBody, responses }) {
  const inputs = parameters.map(({ name, required }) => element("input", { name, required, ariaLabel: name }));
  const body = requestBody && element("textarea", { rows: 3, placeholder: `JSON: ${jsonType(requestBody)}` });
  const output = element("pre");
  async function onsubmit(event) {
    event.preventDefault();
    const given = inputs.filter(({ value }) => value);
    const query = new URLSearchParams(given.filter(({ name }) => name !== "id").map(({ name, value }) => [name, value]));
    const target = path.slice(1).replace("{id}", encodeURIComponent(inputs[0]?.value));
    const headers = { "Content-Type": "application/json" };
    const response = await ask(`${target}?${query}`, { method, headers, body: body?.value });
    const isJson = response.headers.get("content-type").includes("json");
    output.textContent = `${response.status}\n${isJson ? JSON.stringify(await response.json(), null, 2) : await response.text()}`;
  }
  const rows = parameters.map((p, index) => row(element("code", {}, p.name), typeOf(p.schema), p.description, inputs[index]));
  return element("section", {},
    element("h2", {}, element("span", { className: "pill" }, method), path, element("span", {}, `→ ${jsonType(responses[200]) ?? "text"}`)),
    element("p", { className: "quiet" }, description),
    element("form", { onsubmit }, element("table", {}, ...rows), body ?? "", element("button", {}, "Send")),
    output);
}

function shape(name, { description, properties }) {
  const rows = Object.entries(properties).map(([field, s]) => row(element("code", {}, field), typeOf(s), s.description));
  return element("section", {}, element("h2", {}, name), element("p", { className: "quiet" }, description ?? ""), element("table", {}, ...rows));
}

const { info, paths, components } = await (await ask("openapi.json")).json();
byId("description").textContent = info.description;
byId("token").onchange = ({ target }) => keepToken(target.value);
for (const [path, methods] of Object.entries(paths)) {
  for (const [method, operation] of Object.entries(methods)) byId("routes").append(route(path, method.toUpperCase(), operation));
}
for (const [name, schema] of Object.entries(components.schemas)) byId("routes").append(shape(name, schema));
