// As much of Python's syntax as typing needs, so that no key waits for the server. The sandbox decides what code means.

export const INDENT = "    ";

// A string's closing quote is optional, so half-typed code is read too and no match ever backtracks.
const long = (quote) => String.raw`${quote}{3}(?:\\[^]|(?!${quote}{3})[^])*(?:${quote}{3})?`;
const short = (quote) => String.raw`${quote}(?:\\[^]|[^${quote}\n])*${quote}?`;
const TOKEN = new RegExp(
  [
    String.raw`(?<comment>#[^\n]*)`,
    String.raw`(?<string>[rbfut]{0,2}(?<quoted>${long('"')}|${long("'")}|${short('"')}|${short("'")}))`,
    String.raw`(?<number>0[xob][\da-f_]+|(?:\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(?:e[+-]?\d+)?j?)`,
    String.raw`(?<name>[\p{L}_][\p{L}\p{N}_]*)`,
    String.raw`(?<space>[^\S\n]+|\\\n)|[^]`,
  ].join("|"),
  "giu",
);

const HEADERS = new Set("if elif else for while try except finally with def class match case".split(" "));
// What each clause may follow.
const FOLLOWS = { elif: ["if", "elif"], else: ["if", "elif", "for", "while", "except"], except: ["try", "except"], finally: ["try", "except"] };

export const tokens = (code) => code.matchAll(TOKEN);
export const indentOf = (line) => line.match(/^[ \t]*/)[0];
const lastLine = (text) => text.slice(text.lastIndexOf("\n") + 1);

/** The quote of a string that has not ended, if it has not. */
function openQuote(quoted) {
  const quote = quoted.match(/^("""|'''|.)/)[0];
  return quoted.slice(quote.length).replace(/\\[^]/g, "").endsWith(quote) ? null : quote;
}

/** The logical lines, each with its indent and its first and last tokens; and the brackets and string left open. */
function read(code) {
  const [lines, brackets] = [[], []];
  let [line, quote, broken] = [null, null, false];
  for (const { 0: text, index, groups } of tokens(code)) {
    if (text === "\n" && !brackets.length) line = null;
    if (text === "\n" || groups.space || groups.comment) continue;
    if (!line) lines.push((line = { indent: indentOf(lastLine(code.slice(0, index))), first: text }));
    if (line.first === "async") line.first = text;
    line.last = text;
    quote = groups.string ? openQuote(groups.quoted) : null;
    if (quote?.length === 1 && !text.endsWith("\\")) broken = true;
    if ("([{".includes(text)) brackets.push(text);
    if (")]}".includes(text) && brackets.pop() !== "([{"[")]}".indexOf(text)]) broken = true;
  }
  return { lines, bracket: brackets.at(-1), quote, broken };
}

const opensBlock = ({ first, last }) => last === ":" && HEADERS.has(first);

/** What Enter has to go on with: a quote, a bracket, \, @ or a block's keyword. Null if it is time to run, or to fail. */
export function stillOpen(code) {
  const { lines, bracket, quote, broken } = read(code);
  const line = lines.at(-1);
  if (!line || broken) return null;
  if (quote || bracket) return quote ?? bracket;
  if (!lastLine(code).trim()) return null;
  if (line.last === "\\") return "\\";
  if (opensBlock(line) || ["@", "try"].includes(line.first)) return line.first;
  return lines.findLast((above) => above.indent.length < line.indent.length && opensBlock(above))?.first ?? null;
}

/** The indent for a new line after `code`. */
export function nextIndent(code) {
  const { lines, bracket, quote } = read(code);
  const [line, own] = [lines.at(-1), indentOf(lastLine(code))];
  if (quote) return ""; // it would become part of the string
  if (!line || !lastLine(code).trim()) return own;
  if (bracket || line.last === "\\") return own === line.indent || line.last === bracket ? own + INDENT : own;
  return line.indent + (opensBlock(line) ? INDENT : "");
}

/** If `code` ends in a clause such as `else:`, the indent of the nearest statement that it can belong to. */
export function clauseIndent(code) {
  const { lines, bracket, quote } = read(code);
  const clause = lines.pop();
  if (!clause || bracket || quote || !opensBlock(clause) || !lastLine(code).trimStart().startsWith(clause.first)) return undefined;
  let deepest = clause.indent.length;
  for (const { first, indent } of lines.reverse()) {
    if (indent.length > deepest) continue;
    if (FOLLOWS[clause.first]?.includes(first)) return indent;
    // What comes before an `else` tells whether `finally` may follow it.
    deepest = indent.length - (first === "else" && clause.first === "finally" ? 0 : 1);
  }
  return undefined;
}

/** The statements of an example copied from a tutorial, without prompts and output. Null if `text` is not one. */
export function tutorialStatements(text) {
  const lines = text.split("\n");
  const isComment = (line) => /^\s*(#|$)/.test(line);
  if (!/^\s*>>>(\s|$)/.test(lines.find((line) => !isComment(line)) ?? "")) return null;
  const statements = [];
  let [current, inCode] = [[], false];
  for (const line of lines) {
    const [, prompt, code = ""] = line.match(/^\s*(>>>|\.\.\.)(?:\s(.*)|$)/) ?? [];
    // A comment goes with the statement after it.
    if (prompt === ">>>" && !current.every(isComment)) statements.push(current.splice(0));
    inCode = prompt === ">>>" || (inCode && prompt === "...");
    if (inCode) current.push(code);
    else if (!statements.length && current.every(isComment) && isComment(line)) current.push(line.trim());
  }
  return [...statements, current].map((each) => each.join("\n").trim()).filter(Boolean);
}
