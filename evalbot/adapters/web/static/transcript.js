// Shows the entries. It only reads their data, and draws what has changed.

import { byId, element, visible } from "./dom.js";
import { blamedLine, differs, latestRun, wasUndone } from "./entries.js";
import { bytesOf, download, sizeText } from "./files.js";
import { highlight } from "./highlight.js";

// Output past either of these is folded once its line has ended.
const LONG_LINES = 40;
const LONG_CHARACTERS = 4000;

const UNDONE = /; this line was undone$/; // the note below the error says it better

const block = (className, text) => element("div", { className }, visible(text));
const fileLabel = ({ name, size }) => `${visible(name)} (${sizeText(size)})`;

/** The frames are quiet, and the message that a traceback ends in stands out. */
function errorBlock(error, traceback) {
  const start = `\n${traceback}`.lastIndexOf(`\n${error.slice(0, 40)}`);
  const [frames, message] = start < 0 ? [traceback, error] : [traceback.slice(0, start), traceback.slice(start)];
  return element("div", { className: "error" }, block("traceback", frames.trimEnd()), block("message", message.trimEnd()));
}

function madeFile(file) {
  if (file.content === null) return block("note", `${fileLabel(file)} was too large to keep over a reload. Make it again to download it.`);
  return element("button", { className: "file", onclick: () => download(file.name, bytesOf(file)) }, `Download ${fileLabel(file)}`);
}

function fold(output) {
  const text = output.textContent.trimEnd();
  const lines = text.split("\n").length;
  if (lines <= LONG_LINES && text.length <= LONG_CHARACTERS) return;
  const label = `Show all ${lines > LONG_LINES ? `${lines} lines` : `${text.length} characters`}`;
  const button = element("button", { className: "link" }, label);
  button.onclick = () => (button.textContent = output.classList.toggle("folded") ? label : "Show only the end");
  output.classList.add("folded");
  output.before(button);
}

/** What came of one run. */
class RunView {
  element = element("div");
  #parts = 0; // of run.printed that have an element
  #length = 0; // of the last one's text that is shown
  #last = null;
  #undone = null;
  #finished = false;

  constructor(run) {
    this.run = run;
  }

  /** Where the next text goes. */
  get output() {
    if (!this.element.lastChild?.matches(".output")) this.element.append(element("div", { className: "output" }, element("div")));
    return this.element.lastChild.firstChild;
  }

  update(session, mayFold) {
    if (!this.#finished) this.#showPrinted();
    if (!this.#finished && this.run.result) this.#showResult(mayFold);
    const note = this.run.session === session ? "Your variables are still there, as they were before this line." : "This line was undone.";
    if (this.#undone && this.#undone.data !== note) this.#undone.data = note;
  }

  #showPrinted() {
    const { printed } = this.run;
    const more = printed[this.#parts - 1]?.text.slice(this.#length);
    if (more) this.#last.append(visible(more));
    for (const { kind, text } of printed.slice(this.#parts)) {
      if (kind === "figure") this.element.append(element("img", { className: "figure", alt: "Figure", src: `data:image/png;base64,${text}` }));
      else this.output.append((this.#last = element("span", { className: kind }, visible(text))));
    }
    [this.#parts, this.#length] = [printed.length, printed.at(-1)?.text.length];
  }

  #showResult(mayFold) {
    this.#finished = true;
    const { value, error, traceback, truncated, undone, files = [] } = this.run.result;
    if (mayFold) this.element.querySelectorAll(".output").forEach(fold);
    if (value) this.element.append(block("value", value));
    if (value && truncated) this.element.append(block("note", "The value is longer than this: the rest is cut."));
    this.element.append(...files.map(madeFile));
    if (error) this.element.append(errorBlock(undone ? error.replace(UNDONE, "") : error, traceback ?? ""));
    if (wasUndone(this.run.result)) this.element.append(element("div", { className: "note" }, (this.#undone = new Text())));
  }
}

class EntryView {
  #entry;
  #code;
  #first;
  #latest;
  #again = element("div", { className: "again", hidden: true });
  #settled = null; // the last run that was shown with its result

  constructor(entry) {
    this.#entry = entry;
    const uploads = entry.uploads?.map(fileLabel).join(", ");
    this.#code = uploads ? block("note upload", `Add to the folder: ${uploads}`) : element("div", { className: "code" }, ...highlight(entry.code));
    this.#first = this.#latest = new RunView(entry);
    this.element = element("div", { className: "entry" }, this.#code, element("div", { className: "reply" }, this.#first.element));
  }

  get output() {
    return this.#latest.output;
  }

  update(session, mayFold) {
    const [entry, run] = [this.#entry, latestRun(this.#entry)];
    if (run !== this.#latest.run) {
      this.#latest = entry.again ? new RunView(run) : this.#first;
      this.#again.replaceChildren(...(entry.again ? [block("note", "When it ran again, the result was different:"), this.#latest.element] : []));
      this.#first.element.after(this.#again);
    }
    for (const view of new Set([this.#first, this.#latest])) view.update(session, mayFold);
    if (run === this.#settled && !this.element.matches(".running")) return;
    if (run.result) this.#settled = run;
    this.element.classList.toggle("running", !run.result);
    this.#again.hidden = !entry.again || !(run.result ? differs(entry) : run.question);
    if (entry.result && this.#code.children.length > 1) this.#code.children[blamedLine(entry.result) - 1]?.classList.add("blamed");
  }
}

export class Transcript {
  #views = new Map();
  #scroller = document.querySelector("main");
  #following = true; // until the visitor scrolls up
  #top = 0;
  #frame = 0;

  constructor() {
    this.#scroller.addEventListener("scroll", () => this.#noticeScrolling());
    byId("transcript").addEventListener("load", () => this.follow(), true); // a figure has no height until then
  }

  show(entries, session) {
    const current = new Set(entries);
    for (const [entry, view] of this.#views) {
      if (!current.has(entry) && this.#views.delete(entry)) view.element.remove();
    }
    let previous = null;
    for (const entry of entries) {
      if (!this.#views.has(entry)) {
        this.#views.set(entry, new EntryView(entry));
        byId("transcript").insertBefore(this.#views.get(entry).element, previous ? previous.nextSibling : byId("transcript").firstChild);
      }
      this.#views.get(entry).update(session, this.#following); // folding would move what somebody is reading
      previous = this.#views.get(entry).element;
    }
  }

  /** Put a field after the entry's output. `send` gets its text, or null for the end of input. */
  ask(entry, prompt, draft, send) {
    const field = element("input", { className: "answer", value: draft, autocapitalize: "off", autocomplete: "off" });
    Object.assign(field, { ariaLabel: prompt || "Input", spellcheck: false, enterKeyHint: "send" });
    field.onkeydown = (event) => {
      const isEnd = event.ctrlKey && event.key === "d";
      if (event.isComposing || (event.key !== "Enter" && !isEnd)) return;
      event.preventDefault();
      send(isEnd ? null : field.value);
    };
    this.#views.get(entry).output.append(field);
    field.focus();
    return field;
  }

  /** Keep the end in view, unless the visitor has scrolled away from it. With `anyway`, go back to it. */
  follow(anyway = false) {
    this.#following ||= anyway;
    if (anyway) this.#top = 0;
    // Once a frame, however fast output comes.
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.#noticeScrolling();
      if (!this.#following) return;
      this.#scroller.scrollTop = this.#scroller.scrollHeight;
      this.#scroller.querySelector(".answer")?.scrollIntoView({ block: "nearest" });
      this.#top = this.#scroller.scrollTop;
    });
  }

  #noticeScrolling() {
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
    if (scrollHeight - scrollTop - clientHeight < 2) this.#following = true;
    else if (scrollTop < this.#top) this.#following = false;
    this.#top = scrollTop;
  }
}
