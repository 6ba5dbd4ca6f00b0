// Starts the page, and connects its buttons and keys to the REPL.

import { Api, Refused } from "./api.js";
import { byId, element } from "./dom.js";
import { examplesFor } from "./examples.js";
import { readFile, sizeText } from "./files.js";
import { Repl } from "./repl.js";
import { saveAsScript } from "./script.js";
import { loadWork, preference, setPreference, tokenFromLink } from "./storage.js";

const root = document.documentElement;
root.dataset.theme = preference("theme") ?? "";

const RETRY_MS = 2000;
const DOUBLE_CLICK_MS = 500;

const linkToken = tokenFromLink();
const api = new Api(preference("token") ?? linkToken);
const repl = new Repl(api, loadWork());
let fileLimit = 0;
let lastRun = -Infinity;

function showExamples(modules) {
  const buttons = examplesFor(modules).map(({ title, code }) => {
    const onclick = () => {
      repl.submit(code);
      repl.focus();
    };
    const firstLine = code.split("\n").find((line) => !/^(from|import) /.test(line));
    return element("button", { onclick }, element("strong", {}, title), element("code", {}, firstLine));
  });
  byId("examples").replaceChildren(...buttons);
}

function showServer({ python, pythons, modules, time_limit, files_limit }) {
  if (repl.work.python && !pythons.includes(repl.work.python)) repl.choosePython(pythons[0]);
  byId("python").replaceChildren(...pythons.map((name) => element("option", { selected: name === repl.work.python }, name)));
  byId("python").hidden = pythons.length < 2;
  byId("version").textContent = `${pythons.length < 2 ? `Python ${python} · ` : ""}${time_limit} s a line`;
  byId("upload").hidden = !(fileLimit = files_limit);
  if (modules.length) showExamples(modules);
}

/** A token is kept only once the server has taken it, so an old link cannot replace a good one. */
async function join(token) {
  try {
    const info = await api.info(token);
    if (token) setPreference("token", (api.token = token));
    repl.tell("link", null);
    showServer(info);
    await repl.check();
  } catch (error) {
    if (!(error instanceof Refused)) throw error;
    if (error.status === 0) setTimeout(join, RETRY_MS, token);
    else if (token) await rejectToken();
  }
}

async function rejectToken() {
  await join();
  if (!api.locked) return repl.tell("link", "That link is out of date. You are still in, by the one that you opened before.");
  byId("token").setCustomValidity("That is not this server's token. Ask for a new link.");
  byId("unlock").reportValidity();
}

async function addFiles(files) {
  const size = files.reduce((sum, file) => sum + file.size, 0);
  if (!fileLimit) return repl.tell("files", "This server takes no files.");
  if (size > fileLimit) return repl.tell("files", `That is ${sizeText(size)}, and the session's folder holds ${sizeText(fileLimit)}.`);
  const uploads = await Promise.all(files.map(readFile)).catch(() => null);
  repl.tell("files", uploads ? null : "That could not be read. If it is a folder, add the files in it.");
  if (uploads?.length) repl.upload(uploads);
}

/** The second half of a double click would answer the next input() with nothing. */
function run({ detail, timeStamp }) {
  if (repl.text || (detail < 2 && timeStamp - lastRun > DOUBLE_CLICK_MS)) repl.run();
  lastRun = timeStamp;
}

function switchTheme() {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  setPreference("theme", (root.dataset.theme = isDark ? "light" : "dark"));
}

const promptButtons = {
  run,
  stop: () => repl.cancel(),
  reset: () => repl.reset(),
  tab: () => repl.editor.tab(),
  older: () => repl.editor.recall(-1),
  newer: () => repl.editor.recall(1),
};
for (const [id, action] of Object.entries(promptButtons)) {
  byId(id).onmousedown = (event) => event.preventDefault(); // keeps a phone's keyboard up
  byId(id).onclick = (event) => {
    action(event);
    repl.focus();
  };
}
byId("save").onclick = async () => {
  repl.focus();
  repl.tell("script", "Making the file, and checking that it gives the same results…");
  repl.tell("script", await saveAsScript(api, repl.work));
};
byId("python").onchange = () => repl.choosePython(byId("python").value);
byId("upload").onclick = () => byId("files").click();
byId("files").onchange = () => {
  addFiles([...byId("files").files]);
  byId("files").value = "";
  repl.focus();
};
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault(); // or the browser would leave the page to show the file
    document.body.classList.toggle("dropping", type === "dragover");
    if (type === "drop") addFiles([...event.dataTransfer.files]);
  });
}
byId("theme").onclick = switchTheme;
byId("token").oninput = () => byId("token").setCustomValidity("");
byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  join(byId("token").value.trim().split("#token=").at(-1));
};

function nothingSelected() {
  const { selectionStart, selectionEnd } = document.activeElement;
  return getSelection().toString() === "" && selectionStart === selectionEnd;
}
addEventListener("keydown", ({ key, ctrlKey, defaultPrevented, isComposing }) => {
  if (defaultPrevented || isComposing) return;
  if (key === "Escape" || (ctrlKey && key === "c" && nothingSelected())) repl.cancel();
});
// As in a terminal, a click that selects nothing returns to the prompt.
document.querySelector("main").addEventListener("click", ({ target }) => {
  if (!target.closest("button, form") && nothingSelected()) repl.focus();
});
addEventListener("hashchange", () => join(tokenFromLink()));
// Phones drop a tab without warning once it is hidden.
document.addEventListener("visibilitychange", () => repl.save());
addEventListener("pagehide", () => repl.save());
// Another tab has opened a new link.
addEventListener("storage", ({ key, newValue }) => key === "evalbot.token" && newValue && join(newValue));

showExamples([]);
repl.focus();
join(linkToken);
