// The prompt: a plain textarea, so that phones and screen readers know it, over a highlighted copy of its text.

import { Completions } from "./completions.js";
import { byId } from "./dom.js";
import { highlight } from "./highlight.js";
import { clauseIndent, INDENT, indentOf, nextIndent, stillOpen, tutorialStatements } from "./syntax.js";

const NAME_CHARACTER = /[\p{L}\p{N}_.]/u;

function commonStart(names) {
  let start = names[0];
  for (const name of names) while (!name.startsWith(start)) start = start.slice(0, -1);
  return start;
}

function hintFor(text) {
  if (tutorialStatements(text)) return "Press Enter to run each >>> statement in turn.";
  const open = text.includes("\n") && stillOpen(text.trimEnd());
  if (!open) return "";
  if (/^\w+$/.test(open)) return `Inside the ${open} block. Press Enter on an empty line to run it.`;
  return open === "\\" || open === "@" ? "The statement goes on." : `The ${open} is still open.`;
}

export class Editor {
  #field = byId("code");
  #completions = new Completions(byId("completions"), this.#field, (name) => this.#replace(this.#name.length, name));
  #history;
  #handlers;
  #justIndented = null; // the text before the caret, while it ends in an indent that the editor made

  /** `handlers` has submit(), and complete(text) giving a promise of names. */
  constructor(history, handlers) {
    this.#history = history;
    this.#handlers = handlers;
    const field = this.#field;
    field.addEventListener("keydown", (event) => {
      if (!event.isComposing && this.#handleKey(event)) event.preventDefault();
    });
    // Phone keyboards may send text with no key.
    field.addEventListener("beforeinput", (event) => {
      const isOwnIndent = event.inputType === "insertText" && /^[ \t]/.test(event.data) && this.#before === this.#justIndented;
      if (isOwnIndent) field.selectionStart -= this.#line.length; // it takes the place of the automatic one
      if (event.inputType !== "insertLineBreak") return;
      event.preventDefault();
      queueMicrotask(() => this.#enter());
    });
    field.addEventListener("input", (event) => {
      this.#changed();
      if (event.data === ":") this.#alignClause();
      this.#showCaret();
    });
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

  /** Empty the prompt, and return what it held, which the history keeps. */
  take() {
    const text = this.text;
    if (text.trim()) this.#history.add(text.trimEnd());
    this.text = "";
    return text;
  }

  /** Put these texts before what is being typed. */
  putBack(...texts) {
    if (texts.some(Boolean)) this.text = [...texts, this.text].filter(Boolean).join("\n");
  }

  focus() {
    this.#field.focus({ preventScroll: true });
  }

  /** Indent or complete. Returns false if neither fits, so that Tab can leave the field. */
  tab() {
    if (this.#completions.isOpen) this.#completions.move(1);
    else if (this.#hasSelection) this.#changeLines((line) => line && INDENT + line);
    else if (this.#name || /\bimport $/.test(this.#line)) this.#complete();
    else if (this.#before === this.#justIndented) this.#replace(this.#line.length, INDENT);
    else if (this.text && !this.#line.trim()) this.#replace(0, INDENT);
    else return false;
    return true;
  }

  recall(step) {
    const text = this.#history.move(step, this.text);
    if (text === undefined) return false;
    this.text = text;
    this.#showCaret();
    return true;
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

  get #hasSelection() {
    return this.#field.selectionStart !== this.#field.selectionEnd;
  }

  #changed() {
    this.#justIndented = null;
    byId("mirror").replaceChildren(...highlight(this.text));
    const hint = hintFor(this.text);
    if (hint !== byId("hint").textContent) byId("hint").textContent = hint; // or a screen reader repeats it
    if (this.#completions.isOpen) this.#completions.narrow(this.#name);
  }

  /** The field itself never scrolls, so the page has to follow the caret. */
  #showCaret() {
    this.#field.scrollTop = 0;
    byId("mirror").children[this.#before.split("\n").length - 1].scrollIntoView({ block: "nearest" });
  }

  /** Replace `count` characters before the caret. execCommand is the only way that the browser's undo follows. */
  #replace(count, text) {
    this.focus();
    this.#justIndented = null;
    this.#field.selectionStart -= count;
    document.execCommand(text ? "insertText" : "delete", false, text);
  }

  /** Apply `change` to each line that the selection touches, and select them. */
  #changeLines(change) {
    const start = this.#before.length - this.#line.length;
    const lines = this.text.slice(start, this.#field.selectionEnd).split("\n").map(change).join("\n");
    this.#replace(this.#line.length, lines);
    this.#field.setSelectionRange(start, start + lines.length);
  }

  /** Returns whether the key was used. */
  #handleKey({ key, shiftKey, ctrlKey, metaKey, altKey }) {
    const completions = this.#completions;
    if (key === "Enter" && (ctrlKey || metaKey)) this.#handlers.submit();
    else if (ctrlKey || metaKey || altKey) return false;
    else if (key === "Enter" && shiftKey) this.#newLine();
    else if (key === "Enter") this.#enter();
    else if (key === "Tab" && !shiftKey) return this.tab();
    else if (completions.isOpen && (key === "Tab" || key === "ArrowUp")) completions.move(-1);
    else if (completions.isOpen && key === "ArrowDown") completions.move(1);
    else if (completions.isOpen && key === "Escape") completions.close();
    else if (key === "Tab" && this.#hasSelection) this.#changeLines((line) => line.replace(/^( {1,4}|\t)/, ""));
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
    if (this.#completions.isOpen && this.#completions.selected !== this.#name) return this.#completions.choose();
    this.#completions.close();
    if (tutorialStatements(this.text)) return this.#handlers.submit();
    if (this.#after.trimEnd().includes("\n")) return this.#newLine();
    if (!stillOpen(this.text)) return this.#handlers.submit();
    this.#field.setSelectionRange(this.text.length, this.text.length);
    this.#newLine();
  }

  #newLine() {
    const indent = nextIndent(this.#before);
    this.#replace(0, `\n${indent}`);
    if (indent) this.#justIndented = this.#before;
  }

  #dedent() {
    if (this.#hasSelection || !/^ +$/.test(this.#line)) return false;
    this.#replace(this.#line.length % INDENT.length || INDENT.length, "");
    return true;
  }

  /** Move a just-typed `else:` out of the block above it. */
  #alignClause() {
    const [line, indent] = [this.#line, clauseIndent(this.#before)];
    if (indent !== undefined && indent !== indentOf(line)) this.#replace(line.length, indent + line.trimStart());
  }

  async #complete() {
    const [before, name] = [this.#before, this.#name];
    const names = await this.#handlers.complete(this.#line);
    if (this.#before !== before || names.length === 0) return;
    const start = commonStart(names);
    if (start.length > name.length) this.#replace(name.length, start);
    if (names.length > 1) this.#completions.show(names);
  }
}
