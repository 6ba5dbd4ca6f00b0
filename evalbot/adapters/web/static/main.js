// Starts the page, and connects its buttons and keys to the REPL.

import { Api } from "./api.js";
import { byId, element } from "./dom.js";
import { examplesFor } from "./examples.js";
import { Repl } from "./repl.js";
import { saveAsScript } from "./script.js";
import { loadWork, preference, setPreference, tokenFromLink } from "./storage.js";

const root = document.documentElement;
root.dataset.theme = preference("theme") ?? "";

const saved = loadWork();
const api = new Api(preference("token"), saved.session);
const repl = new Repl(api, saved);
let impliedImports = {};

function showExamples(modules) {
  const buttons = examplesFor(modules).map(({ title, code }) => {
    const onclick = () => {
      repl.submit(code, true);
      repl.focus();
    };
    const firstLine = code.split("\n").find((line) => !/^(from|import) /.test(line));
    return element("button", { onclick }, element("strong", {}, title), element("code", {}, firstLine));
  });
  byId("examples").replaceChildren(...buttons);
}

async function join(token) {
  if (token) setPreference("token", (api.token = token));
  try {
    const { python, modules, imports, time_limit } = await api.info();
    impliedImports = imports;
    byId("version").textContent = `Python ${python} · ${time_limit} s a line`;
    if (modules.length) showExamples(modules);
    if (!byId("unlock").hidden) repl.focus();
    byId("unlock").hidden = true;
    await repl.checkSession();
  } catch (error) {
    repl.report(error);
    if (token && error.status === 401) byId("token").setCustomValidity("That is not this server's token.");
    if (token) byId("unlock").reportValidity();
  }
}

function switchTheme() {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  setPreference("theme", (root.dataset.theme = isDark ? "light" : "dark"));
}

const promptButtons = {
  run: () => repl.run(),
  stop: () => repl.stop(),
  reset: () => repl.reset(),
  tab: () => repl.editor.tab(),
  older: () => repl.editor.recall(-1),
  newer: () => repl.editor.recall(1),
};
for (const [id, action] of Object.entries(promptButtons)) {
  byId(id).onmousedown = (event) => event.preventDefault(); // keeps a phone's keyboard up
  byId(id).onclick = () => {
    repl.focus();
    action();
  };
}
byId("save").onclick = () => saveAsScript(repl.transcript.entries, impliedImports);
byId("theme").onclick = switchTheme;
byId("token").oninput = () => byId("token").setCustomValidity("");
byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  join(byId("token").value.trim().split("#token=").at(-1));
};

const nothingSelected = () => getSelection().toString() === "";
addEventListener("keydown", ({ key, ctrlKey, defaultPrevented }) => {
  if (!defaultPrevented && (key === "Escape" || (ctrlKey && key === "c" && nothingSelected()))) repl.stop();
});
// As in a terminal, a click on empty space returns to the prompt.
document.querySelector("main").addEventListener("click", ({ target }) => {
  if (target.matches("main, .column, #hint") && nothingSelected()) repl.focus();
});
addEventListener("hashchange", () => join(tokenFromLink()));
// Phones drop a tab without warning once it is hidden.
document.addEventListener("visibilitychange", () => repl.save());
addEventListener("pagehide", () => repl.save());

showExamples([]);
repl.focus();
join(tokenFromLink());
