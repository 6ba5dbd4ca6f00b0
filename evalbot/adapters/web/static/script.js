// The transcript as a Python file: the code that worked, and the rest as comments.

import { element, visible } from "./dom.js";

// Two lines, since Python would take a `coding:` comment on either of the first two as the file's encoding.
const HEADER = "# A Python session, saved from evalbot.\n# Results, and lines that failed, are comments.";

const comment = (text) => visible(text).trimEnd().split("\n").map((line) => `# ${line}`.trimEnd()).join("\n");

function paragraph({ code, printed, result }) {
  const replies = [printed.map(({ text }) => text).join(""), result?.value, result?.error].filter(Boolean);
  return [result?.status === "ok" ? code : comment(code), ...replies.map(comment)].join("\n");
}

export function saveAsScript(entries) {
  const text = [HEADER, ...entries.map(paragraph)].join("\n\n") + "\n";
  const href = URL.createObjectURL(new Blob([text], { type: "text/x-python" }));
  element("a", { href, download: "session.py" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
