// Save .py. The server builds the file, since that takes Python's own parser.

import { Refused } from "./api.js";
import { visible } from "./dom.js";
import { latestRun, outputOf, tookEffect } from "./entries.js";
import { download, toApi } from "./files.js";

const NAME = "session.py";

function describe(entry) {
  const run = latestRun(entry);
  const { status, value, error, traceback, truncated, exited } = run.result ?? {};
  return {
    code: entry.code,
    status: tookEffect(run.result) ? status : "undone",
    output: outputOf(run),
    answers: run.answers,
    value,
    error,
    traceback,
    exited,
    abridged: Boolean(run.shortened || truncated),
    figures: run.printed.some(({ kind }) => kind === "figure"),
  };
}

/** Downloads the file, and resolves to what the visitor should know about it. */
export async function saveAsScript(api, { entries, seed, python }) {
  const written = entries.filter(({ code }) => code);
  const files = toApi(entries.flatMap(({ uploads = [] }) => uploads));
  try {
    const { script, notes } = await api.script({ entries: written.map(describe), seed, python, files });
    download(NAME, script);
    return notes.length ? [`${NAME} is saved, but may not give all the same results:`, ...notes.map(visible)].join("\n") : null;
  } catch (error) {
    if (!(error instanceof Refused)) throw error;
    const note = `holds only the code as you typed it, and may not run as it is, since ${error.message}.`;
    download(NAME, [`# A Python session, saved from evalbot.\n#\n# This file ${note}`, ...written.map(({ code }) => code)].join("\n\n") + "\n");
    return `${NAME} ${note}`;
  }
}
