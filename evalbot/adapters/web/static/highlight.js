// Colours Python by its tokens. Only the look depends on this: the sandbox decides what code means.

import { element } from "./dom.js";

const words = (text) => new Set(text.split(/\s+/));

const KEYWORDS = words(`False None True and as assert async await break class continue def del elif else except finally
  for from global if import in is lambda nonlocal not or pass raise return try while with yield`);
const BUILTINS = words(`abs all any ascii bin bool bytearray bytes callable chr classmethod complex dict dir divmod
  enumerate eval exec filter float format frozenset getattr hasattr hash help hex id input int isinstance issubclass
  iter len list map max min next object oct ord pow print property range repr reversed round set setattr slice sorted
  staticmethod str sum super tuple type vars zip`);

// A string's closing quote is optional, so half-typed code is coloured too and no match ever backtracks.
const quoted = (quote) => String.raw`${quote}{3}(?:\\[^]|(?!${quote}{3})[^])*(?:${quote}{3})?|${quote}(?:\\[^]|[^${quote}\n])*${quote}?`;
const TOKEN = new RegExp(
  [
    String.raw`(?<comment>#[^\n]*)`,
    String.raw`(?<string>[rbfu]{0,2}(?:${quoted('"')}|${quoted("'")}))`,
    String.raw`(?<number>0[xob][\da-f_]+|(?:\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(?:e[+-]?\d+)?j?)`,
    String.raw`(?<name>[\p{L}_][\p{L}\p{N}_]*)`,
    String.raw`\s+|[^]`,
  ].join("|"),
  "giu",
);

function kindOf({ 0: text, groups }, previous) {
  if (!groups.name) return ["comment", "string", "number"].find((kind) => groups[kind]) ?? "";
  if (KEYWORDS.has(text)) return "keyword";
  if (previous === "def" || previous === "class") return "defined";
  return BUILTINS.has(text) && previous !== "." ? "builtin" : "";
}

/** One element for each line of `code`. */
export function highlight(code) {
  const newLine = () => element("div", { className: "line" });
  const lines = [newLine()];
  let previous = "";
  for (const token of code.matchAll(TOKEN)) {
    const className = kindOf(token, previous);
    token[0].split("\n").forEach((part, index) => {
      if (index > 0) lines.push(newLine());
      if (part) lines.at(-1).append(className ? element("span", { className }, part) : part);
    });
    previous = token[0].trim() || previous;
  }
  return lines;
}
