// Colours Python by its tokens.

import { element } from "./dom.js";
import { tokens } from "./syntax.js";

const words = (text) => new Set(text.split(/\s+/));

const KEYWORDS = words(`False None True and as assert async await break class continue def del elif else except finally
  for from global if import in is lambda nonlocal not or pass raise return try while with yield`);
const BUILTINS = words(`abs all any ascii bin bool bytearray bytes callable chr classmethod complex dict dir divmod
  enumerate eval exec filter float format frozenset getattr hasattr hash help hex id input int isinstance issubclass
  iter len list map max min next object oct ord pow print property range repr reversed round set setattr slice sorted
  staticmethod str sum super tuple type vars zip`);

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
  for (const token of tokens(code)) {
    const className = kindOf(token, previous);
    token[0].split("\n").forEach((part, index) => {
      if (index > 0) lines.push(newLine());
      if (part) lines.at(-1).append(className ? element("span", { className }, part) : part);
    });
    previous = token[0].trim() || previous;
  }
  return lines;
}
