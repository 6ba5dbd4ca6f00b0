// The prompt: a plain textarea, so that phones and screen readers know it, over a highlighted copy of its text.

import { Completions } from "./completions.js";
import { byId } from "./dom.js";
import { highlight } from "./highlight.js";

export const INDENT = "    ";
const NAME_CHARACTER = /[\p{L}\p{N}_.]/u;
const CLAUSE = /^ {4,}(else|elif\b.*|except\b.*|finally):$/;
const BLOCK_START = /^\s*(if|elif|for|while|try|except)\b/;
const PROMPT = /^(>>>|\.\.\.)( |$)/;

const indentOf = (line) => line.match(/^[ \t]*/)[0];

function commonStart(names) {
  let start = names[0];
  for (const name of names) while (!name.startsWith(start)) start = start.slice(0, -1);
  return start;
}

export class Editor {
  #field = byId("code");
  #completions = new Completions(byId("completions"), this.#field, (name) => this.#replace(this.#name.length, name));
  #history;
  #handlers;

  /** `handlers` has submit(force), complete(name) giving a promise of names, and changed(). */
  constructor(history, handlers) {
    this.#history = history;
    this.#handlers = handlers;
    const field = this.#field;
    field.addEventListener("keydown", (event) => {
      if (!event.isComposing && this.#handleKey(event)) event.preventDefault();
    });
    // Phone keyboards may send a line break with no key.
    field.addEventListener("beforeinput", (event) => {
      if (event.inputType !== "insertLineBreak") return;
      event.preventDefault();
      queueMicrotask(() => this.#enter());
    });
    field.addEventListener("input", (event) => {
      this.#changed();
      if (event.data === ":") this.#alignClause();
    });
    field.addEventListener("paste", (event) => this.#paste(event));
    for (const type of ["blur", "click"]) field.addEventListener(type, () => this.#completions.close());
  }

  get text() {
    return this.#field.value;
  }

  set text(text) {
    this.#field.value = text;
    this.#completions.close();
    this.#changed();
  }

  /** Empty the prompt, and return what it held. */
  take() {
    const text = this.text;
    this.text = "";
    return text;
  }

  focus() {
    this.#field.focus({ preventScroll: true });
  }

  /** Indent or complete. Returns false if neither fits, so that Tab can leave the field. */
  tab() {
    if (this.#completions.isOpen) this.#completions.move(1);
    else if (this.#name) this.#complete();
    else if (this.#before && !this.#line.trim()) this.#replace(0, INDENT);
    else return false;
    return true;
  }

  recall(step) {
    const text = this.#history.move(step, this.text);
    if (text !== undefined) this.text = text;
    return text !== undefined;
  }

  /** The text before the caret; then only its last line; then only the dotted name that it ends in. */
  get #before() {
    return this.text.slice(0, this.#field.selectionStart);
  }

  get #line() {
    return this.#before.slice(this.#before.lastIndexOf("\n") + 1);
  }

  get #name() {
    const line = [...this.#line];
    return line.slice(line.findLastIndex((character) => !NAME_CHARACTER.test(character)) + 1).join("");
  }

  get #after() {
    return this.text.slice(this.#field.selectionEnd);
  }

  #changed() {
    byId("mirror").replaceChildren(...highlight(this.text));
    if (this.#completions.isOpen) this.#completions.narrow(this.#name);
    this.#handlers.changed();
  }

  /** Replace `count` characters before the caret. execCommand is the only way that the browser's undo follows. */
  #replace(count, text) {
    this.focus();
    this.#field.selectionStart -= count;
    document.execCommand(text ? "insertText" : "delete", false, text);
  }

  /** Returns whether the key was used. */
  #handleKey({ key, shiftKey, ctrlKey, metaKey, altKey }) {
    const completions = this.#completions;
    if (key === "Enter" && (ctrlKey || metaKey)) this.#handlers.submit(true);
    else if (ctrlKey || metaKey || altKey) return false;
    else if (key === "Enter" && shiftKey) this.#newLine();
    else if (key === "Enter") this.#enter();
    else if (key === "Tab" && !shiftKey) return this.tab();
    else if (completions.isOpen && (key === "Tab" || key === "ArrowUp")) completions.move(-1);
    else if (completions.isOpen && key === "ArrowDown") completions.move(1);
    else if (completions.isOpen && key === "Escape") completions.close();
    else if (key === "Tab" || key === "Backspace") return this.#dedent();
    else if (key === "ArrowUp" && !shiftKey) return this.#mayRecall(this.#before) && this.recall(-1);
    else if (key === "ArrowDown" && !shiftKey) return this.#mayRecall(this.#after) && this.recall(1);
    else {
      if (["ArrowLeft", "ArrowRight", "Home", "End"].includes(key)) completions.close();
      return false;
    }
    return true;
  }

  /** Arrows move the caret while there are lines that way. */
  #mayRecall(textThatWay) {
    return !textThatWay.includes("\n");
  }

  #enter() {
    if (this.#completions.isOpen) this.#completions.choose();
    else if (this.#after.trimEnd().includes("\n")) this.#newLine();
    else this.#handlers.submit(false);
  }

  #newLine() {
    const line = this.#line;
    this.#replace(0, "\n" + indentOf(line) + (line.trimEnd().endsWith(":") ? INDENT : ""));
  }

  #dedent() {
    const { selectionStart, selectionEnd } = this.#field;
    if (selectionStart !== selectionEnd || !/^ +$/.test(this.#line)) return false;
    this.#replace(this.#line.length % INDENT.length || INDENT.length, "");
    return true;
  }

  /** Move a just-typed `else:` out of the block above it. */
  #alignClause() {
    const [line, ...earlier] = this.#before.split("\n").reverse();
    const above = earlier.find((other) => other.trim() && indentOf(other).length <= indentOf(line).length) ?? "";
    if (CLAUSE.test(line) && indentOf(line) === indentOf(above) && !BLOCK_START.test(above)) {
      this.#replace(line.length, line.slice(INDENT.length));
    }
  }

  async #complete() {
    const [before, name] = [this.#before, this.#name];
    const names = await this.#handlers.complete(name);
    if (this.#before !== before || names.length === 0) return;
    const start = commonStart(names);
    if (start.length > name.length) this.#replace(name.length, start);
    if (names.length > 1) this.#completions.show(names);
  }

  /** An example copied from a tutorial loses its prompts and the output between them. */
  #paste(event) {
    const lines = event.clipboardData.getData("text/plain").trim().split(/\r?\n/);
    if (this.text.trim() || !lines[0].startsWith(">>> ")) return;
    event.preventDefault();
    this.text = lines.filter((line) => PROMPT.test(line)).map((line) => line.replace(PROMPT, "")).join("\n");
  }
}
