// Shows the entries, and keeps their data.

import { byId, element, visible } from "./dom.js";
import { blamedLine, unfinished, wasUndone } from "./entries.js";
import { highlight } from "./highlight.js";

const block = (className, text) => element("div", { className }, visible(text));

/** One entry on the page. */
export class EntryView {
  #code;
  #printed = element("div", { className: "output" });
  #reply = element("div", { className: "reply" }, this.#printed);

  constructor(code) {
    this.entry = { code, printed: [], answers: [], result: null };
    this.#code = element("div", { className: "code" }, ...highlight(code));
    this.element = element("div", { className: "entry running" }, this.#code, this.#reply);
  }

  static restore({ code, printed, answers, result }) {
    const view = new EntryView(code);
    for (const { text, kind } of printed) view.print(text, kind);
    view.entry.answers = answers;
    view.finish(result ?? unfinished("The page was closed before this line finished."));
    return view;
  }

  print(text, kind = "") {
    const last = this.entry.printed.at(-1);
    if (last?.kind === kind) {
      last.text += text;
      this.#printed.querySelector("span:last-of-type").firstChild.appendData(visible(text));
    } else if (text) {
      this.entry.printed.push({ kind, text });
      this.#printed.append(element("span", { className: kind }, visible(text)));
    }
  }

  /** Put a field after the prompt. `send` gets its text, or null for the end of input. */
  ask(prompt, draft, send) {
    const field = element("input", { className: "answer", value: draft, autocapitalize: "off", autocomplete: "off" });
    Object.assign(field, { ariaLabel: prompt || "Input", spellcheck: false, enterKeyHint: "send" });
    field.onkeydown = (event) => {
      const isEnd = event.ctrlKey && event.key === "d";
      if (event.isComposing || (event.key !== "Enter" && !isEnd)) return;
      event.preventDefault();
      send(isEnd ? null : field.value);
    };
    this.#printed.append(field);
    field.focus();
    return field;
  }

  answered(text) {
    this.entry.answers.push(text);
    this.print(`${text ?? ""}\n`, "typed");
  }

  finish({ status, value, error, traceback, truncated, images = [] }) {
    const result = (this.entry.result = { status, value, error, traceback, truncated, images });
    const reply = this.#reply;
    this.element.classList.remove("running");
    if (value) reply.append(block("value", value));
    if (value && truncated) reply.append(block("note", "The value is longer than this: the rest is cut."));
    for (const image of images) {
      reply.append(element("img", { className: "figure", alt: "Figure", src: `data:image/png;base64,${image}` }));
    }
    if (error) reply.append(errorBlock(error, traceback ?? ""));
    if (wasUndone(result)) reply.append(block("note", "Your variables are still there, as they were before this line."));
    if (this.#code.children.length > 1) this.#code.children[blamedLine(result) - 1]?.classList.add("blamed");
  }
}

/** The frames are quiet, and the message that a traceback ends in stands out. */
function errorBlock(error, traceback) {
  const start = `\n${traceback}`.lastIndexOf(`\n${error.slice(0, 40)}`);
  const [frames, message] = start < 0 ? [traceback, error] : [traceback.slice(0, start), traceback.slice(start)];
  return element("div", { className: "error" }, block("traceback", frames.trimEnd()), block("message", message.trimEnd()));
}

export class Transcript {
  views = [];

  get entries() {
    return this.views.map((view) => view.entry);
  }

  set entries(entries) {
    this.views = entries.map(EntryView.restore);
    byId("transcript").replaceChildren(...this.views.map((view) => view.element));
  }

  add(view) {
    this.views.push(view);
    byId("transcript").append(view.element);
  }

  remove(view) {
    this.views.splice(this.views.lastIndexOf(view), 1);
    view.element.remove();
  }

  replace(old, view) {
    this.views[this.views.indexOf(old)] = view;
    old.element.replaceWith(view.element);
  }
}
