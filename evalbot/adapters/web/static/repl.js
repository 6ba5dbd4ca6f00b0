// Takes lines from the editor to the server, and their events to the transcript.

import { Refused } from "./api.js";
import { byId } from "./dom.js";
import { Editor, INDENT } from "./editor.js";
import { lostSession, tookEffect, unfinished } from "./entries.js";
import { highlight } from "./highlight.js";
import { History } from "./history.js";
import { hideNotice, showNotice } from "./notice.js";
import { saveWork } from "./storage.js";
import { EntryView, Transcript } from "./transcript.js";

const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

function hintFor(block) {
  if (/^\w+$/.test(block)) return `Inside the ${block} block. Press Enter on an empty line to run it.`;
  return block === "\\" || block === "@" ? "The statement goes on." : `The ${block} is still open.`;
}

export class Repl {
  transcript = new Transcript();
  #api;
  #history;
  #typedAhead = []; // lines entered while one runs, as in a terminal: { text, force }
  #work = null; // a promise, while lines run
  #started = Promise.resolve();
  #stopping = Promise.resolve();
  #stopped = false;
  #answerField = null;
  #frame = 0;
  #gone = null; // why the transcript's variables are no longer on the server

  constructor(api, saved) {
    this.#api = api;
    this.#history = new History(saved.history ?? []);
    this.editor = new Editor(this.#history, {
      submit: (force) => this.submit(this.editor.take(), force),
      complete: (name) => api.complete(name).catch((error) => this.report(error) ?? []),
      changed: () => {
        if (!this.editor.text.includes("\n")) byId("hint").textContent = "";
        this.#follow();
      },
    });
    byId("transcript").addEventListener("load", () => this.#follow(), true); // a figure has no height until then
    this.transcript.entries = saved.entries ?? [];
    this.editor.text = saved.draft ?? "";
    this.#refresh();
    if (saved.gone) this.#offerReplay(saved.gone);
  }

  save() {
    const draft = [...this.#typedAhead.map(({ text }) => text), this.editor.text].join("\n");
    const { entries } = this.transcript;
    saveWork({ session: this.#api.session, gone: this.#gone, entries, history: this.#history.lines, draft });
  }

  async checkSession() {
    await this.#api.check().catch((error) => this.report(error));
  }

  /** With `force`, an open block is ended and run. */
  submit(text, force) {
    this.#typedAhead.push({ text, force });
    this.#refresh();
    if (!this.#work) this.#begin(async () => {});
  }

  async stop() {
    if (!this.#work) return;
    this.#stopped = true;
    this.#takeBackTypedAhead();
    // If this fails, the line's own request reports why.
    await (this.#stopping = this.#started.then(() => this.#api.stop()).catch(() => {}));
  }

  #takeBackTypedAhead() {
    const unsent = this.#typedAhead.splice(0).map(({ text }) => text);
    if (unsent.length) this.editor.text = [...unsent, this.editor.text].filter(Boolean).join("\n");
  }

  async reset() {
    const { entries } = this.transcript;
    await this.stop();
    await this.#work;
    this.#api.close();
    this.#gone = null;
    this.transcript.entries = [];
    this.editor.text = "";
    hideNotice();
    this.#refresh();
    this.save();
    const undo = () => {
      this.transcript.entries = [...entries, ...this.transcript.entries];
      this.#replay();
    };
    if (entries.length) showNotice("The session was reset.", { "Undo, and run it again": undo });
  }

  /** Do `first`, then the lines that have been entered. Whatever does not get to run goes back to the prompt. */
  #begin(first) {
    const work = async () => {
      try {
        await first();
        while (this.#typedAhead.length) await this.#runNext();
      } catch (error) {
        this.report(error);
      } finally {
        this.#takeBackTypedAhead();
        this.#work = null;
        this.#refresh();
        this.save();
      }
    };
    this.#stopped = false;
    this.#work = work();
    this.#refresh();
  }

  async #runNext() {
    const line = this.#typedAhead.shift();
    if (!line.text.trim()) return;
    const view = new EntryView(line.text.trimEnd());
    this.transcript.add(view);
    const result = await this.#run(view, line.force ? `${line.text}\n\n` : line.text, []).catch((error) => {
      this.transcript.remove(view);
      this.#typedAhead.unshift(line);
      throw error;
    });
    if (result.status !== "incomplete") return this.#history.add(view.entry.code);
    this.transcript.remove(view);
    const start = `${line.text}\n${INDENT.repeat(result.indent)}`;
    if (this.#typedAhead.length) this.#typedAhead[0].text = start + this.#typedAhead[0].text;
    else this.editor.text = start + this.editor.text;
    byId("hint").textContent = hintFor(result.block);
  }

  /** Throws only if the code did not start. `answers` are for input(), before the visitor is asked. */
  async #run(view, code, answers) {
    this.#refresh();
    const starting = this.#stopping.then(() => this.#api.start(code)); // so that a late stop cannot hit this line
    this.#started = starting.catch(() => {});
    const events = await starting;
    if (!this.#gone) hideNotice();
    let result = unfinished("The connection was lost before this line finished.");
    for await (const event of events) {
      if ("output" in event) view.print(event.output);
      if ("prompt" in event) this.#ask(view, event.prompt, answers);
      if ("result" in event) result = event.result;
      if ("error" in event) result = unfinished(sentence(event.error));
      if (Object.keys(event).length) this.#follow();
    }
    this.#closeAnswerField();
    view.finish(result);
    if (!tookEffect(result) && result.status !== "incomplete") {
      if (lostSession(result)) this.#offerReplay("This session's process was lost.");
      else await this.checkSession();
    }
    return result;
  }

  #ask(view, prompt, answers) {
    const send = (text) => {
      this.#closeAnswerField();
      view.answered(text);
      this.#api.answer(text).catch((error) => {
        this.report(error);
        this.stop(); // or the line would wait for ever
      });
    };
    view.print(prompt);
    if (answers.length) return send(answers.shift());
    const isOneLine = (text) => text !== undefined && !text.includes("\n");
    if (isOneLine(this.#typedAhead[0]?.text)) send(this.#typedAhead.shift().text);
    else this.#answerField = view.ask(prompt, isOneLine(this.editor.text) ? this.editor.take() : "", send);
    this.#refresh();
  }

  #closeAnswerField() {
    if (!this.#answerField) return;
    const hadFocus = document.activeElement === this.#answerField;
    byId("prompt").hidden = false;
    if (hadFocus) this.editor.focus();
    this.#answerField.remove();
    this.#answerField = null;
    this.#refresh();
  }

  /** The Run button: it sends the answer to input(), or runs the prompt's code as it stands. */
  run() {
    if (this.#answerField) this.#answerField.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
    else this.submit(this.editor.take(), true);
  }

  focus() {
    (this.#answerField ?? this.editor).focus();
  }

  /** In a new session, run each entry that had an effect, in its place and with the answers that it had. */
  async #replay() {
    await this.stop();
    await this.#work;
    this.#begin(async () => {
      await this.#api.close();
      this.#gone = null;
      for (const old of this.transcript.views.filter(({ entry }) => tookEffect(entry.result))) {
        const view = new EntryView(old.entry.code);
        this.transcript.replace(old, view);
        const result = await this.#run(view, `${old.entry.code}\n\n`, [...old.entry.answers]).catch((error) => {
          if (!(error instanceof Refused)) throw error;
          return unfinished(sentence(error.message));
        });
        if (!tookEffect(result) || this.#stopped) {
          this.transcript.replace(view, old);
          return this.#offerReplay(`Not every line ran again (${(result.error ?? "stopped").replace(/\.$/, "")}).`);
        }
      }
    });
  }

  #offerReplay(cause) {
    if (!this.transcript.entries.some(({ result }) => result && tookEffect(result))) {
      return showNotice(`${cause} A new one starts with your next line.`);
    }
    this.#gone = cause;
    showNotice(`${cause} The transcript can bring your variables back.`, {
      "Run the transcript again": () => this.#replay(),
      Dismiss: () => (this.#gone = null),
    });
  }

  report(error) {
    if (!(error instanceof Refused)) throw error;
    if (error.status === 401) {
      byId("unlock").hidden = false;
      byId("token").focus();
    } else if (error.status === 404) {
      this.#api.session = null;
      this.#offerReplay(sentence(error.message));
    } else {
      showNotice(sentence(error.message) + (error.retryAfter ? ` Try again in ${error.retryAfter} s.` : ""));
    }
  }

  #refresh() {
    const isEmpty = this.transcript.views.length === 0;
    byId("welcome").hidden = !isEmpty || this.#work !== null || this.editor.text.includes("\n");
    byId("save").disabled = isEmpty;
    byId("stop").disabled = !this.#work;
    byId("prompt").hidden = this.#answerField !== null;
    byId("queued").replaceChildren(...this.#typedAhead.flatMap(({ text }) => highlight(text)));
    this.#follow();
  }

  /** Keep the place for typing in view, unless it is taller than the view, where the caret leads. */
  #follow() {
    // Once a frame, however fast output comes.
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      const place = this.#answerField ?? byId("prompt");
      if (place.offsetHeight < place.closest("main").clientHeight) place.scrollIntoView({ block: "nearest" });
    });
  }
}
