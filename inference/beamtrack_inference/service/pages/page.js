// What both pages share. Text from the service is only ever set as text, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** False if the user closes the dialog without giving one. */
async function askForToken(refused) {
  const input = element("input", { type: "password", ariaLabel: "Token", autocomplete: "off", required: true });
  const dialog = element("dialog", {}, element("form", { method: "dialog" },
    element("h2", { className: refused ? "bad" : "" }, refused ? "That token was refused" : "This service needs its token"),
    element("p", { className: "quiet" }, "It is in the file ", element("code", {}, "token"), " of the keys folder."),
    input, " ", element("button", { value: "given" }, "Open")));
  document.body.append(dialog);
  dialog.showModal();
  await new Promise((resolve) => (dialog.onclose = resolve));
  dialog.remove();
  // No token has other characters, and a header could not carry them.
  sessionStorage.setItem("token", dialog.returnValue && input.value.trim().replace(/[^ -~]/g, "?"));
  return Boolean(dialog.returnValue);
}

/** As `fetch`, but asks the user for the token until the service takes it. */
export async function ask(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { ...options, headers, signal: AbortSignal.timeout(10000) });
  return response.status === 401 && (await askForToken(token)) ? ask(path, options) : response;
}

export async function askJson(path) {
  const response = await ask(path);
  const content = await response.json();
  if (!response.ok) throw new Error(content.detail);
  return content;
}
