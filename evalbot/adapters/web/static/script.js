// The transcript as a Python file: the code that worked, and the rest as comments.

import { element, visible } from "./dom.js";

// Two lines, since Python would take a `coding:` comment on either of the first two as the file's encoding.
const HEADER = "# A Python session, saved from evalbot.\n# Results, and lines that failed, are comments.";

const comment = (text) => visible(text).trimEnd().split("\n").map((line) => `# ${line}`.trimEnd()).join("\n");

const succeeded = ({ result }) => result?.status === "ok";

/** The prompt ignores an indent that all lines share, and a file does not. */
function dedent(code) {
  const indent = code.match(/^([ \t]*)[^\s#]/m)?.[1] ?? "";
  return code.replace(new RegExp(`^${indent}`, "gm"), "");
}

/** The prompt needs no `import`, and a file does. */
function missingImports(entries, implied) {
  const lines = entries.filter(succeeded).flatMap(({ code }) => dedent(code).split("\n"));
  const isMissing = ([name, statement]) => {
    const use = new RegExp(String.raw`(?<![\w.])${name.replaceAll(".", "\\.")}\.\w`);
    return (lines.find((line) => line === statement || use.test(line)) ?? statement) !== statement;
  };
  return Object.entries(implied).filter(isMissing).map(([, statement]) => statement).sort().join("\n");
}

function paragraph({ code, printed, result }) {
  const replies = [printed.map(({ text }) => text).join(""), result?.value, result?.error].filter(Boolean);
  return [succeeded({ result }) ? dedent(code) : comment(code), ...replies.map(comment)].join("\n");
}

export function saveAsScript(entries, impliedImports) {
  const text = [HEADER, missingImports(entries, impliedImports), ...entries.map(paragraph)].filter(Boolean).join("\n\n") + "\n";
  const href = URL.createObjectURL(new Blob([text], { type: "text/x-python" }));
  element("a", { href, download: "session.py" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
