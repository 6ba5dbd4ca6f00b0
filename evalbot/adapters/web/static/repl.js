// The page's state, and what changes it. All that is shown, notices and offers too, is drawn from it by #draw.

import { Refused } from "./api.js";
import { byId, sentence } from "./dom.js";
import { Editor } from "./editor.js";
import { isMissingFrom, latestRun, lostSession, newRun, randomNumber, tookEffect, wasStopped } from "./entries.js";
import { highlight } from "./highlight.js";
import { History } from "./history.js";
import { Line } from "./line.js";
import { showNotices } from "./notices.js";
import { saveWork } from "./storage.js";
import { tutorialStatements } from "./syntax.js";
import { Transcript } from "./transcript.js";

// Once this many entries have run since a Reset, the student has started anew.
const ENTRIES_TO_START_ANEW = 10;
const RECHECK_MS = 2000;

const freshWork = () => ({
  session: null,
  seed: randomNumber() % 2 ** 32, // of `random`, so that running the transcript again gives the same numbers
  entries: [],
  queue: [], // what waits to run: { code, uploads, typed }. A typed line may answer input(), as in a terminal
  replaying: false,
  gone: null, // why the session ended
  dismissed: false, // the offer to run the transcript again, which then takes less room
});

export class Repl {
  work; // plain data, which outlives a reload
  #resets; // what each Reset put away: { entries, seed, draft }
  #messages = new Map(); // news by topic, until it is dismissed or outdated
  #api;
  #history;
  #transcript = new Transcript();
  #line = null;
  #opening = null;
  #asking = null; // { field, question }
  #recheck = 0;

  constructor(api, { history = [], draft = "", resets = [], ...work }) {
    this.work = { ...freshWork(), ...work };
    this.#resets = resets;
    this.#api = api;
    this.#history = new History(history);
    this.editor = new Editor(this.#history, {
      submit: () => this.submit(this.editor.take(), true),
      complete: (text) => this.#complete(text),
    });
    this.editor.text = draft;
    api.onchange = () => this.#draw();
    this.#advance();
  }

  save() {
    const draft = [this.#asking?.field.value, this.editor.text].filter(Boolean).join("\n");
    saveWork({ ...this.work, resets: this.#resets, history: this.#history.lines, draft });
  }

  /** Show `text` in place of the last news on this topic. Null takes that away. */
  tell(topic, text) {
    if (text) this.#messages.set(topic, text);
    else this.#messages.delete(topic);
    this.#draw();
  }

  focus() {
    (this.#asking?.field ?? this.editor).focus({ preventScroll: true });
  }

  /** What Run would send. */
  get text() {
    return this.#asking?.field.value ?? this.editor.text;
  }

  run() {
    if (this.#asking) this.#answer(this.text);
    else this.submit(this.editor.take(), true);
  }

  submit(text, typed = false) {
    const statements = tutorialStatements(text);
    if (statements) this.#enqueue(statements.map((code) => ({ code })));
    else if (text.trim()) this.#enqueue([{ code: text.trimEnd(), typed }]);
  }

  upload(uploads) {
    this.#enqueue([{ code: "", uploads }]);
  }

  /** Stop what is running. If nothing is, clear the prompt, whose text stays in the history. */
  cancel() {
    if (this.#line) {
      this.#halt();
      this.#line.stop();
    } else {
      this.editor.take();
    }
    this.#draw();
  }

  /** It takes effect at once, whatever the server is doing. */
  reset() {
    this.#endSession(null);
    const { entries, seed, python } = this.work;
    const draft = this.editor.take();
    if (entries.length || draft.trim()) this.#resets.push({ entries, seed, draft });
    this.work = { ...freshWork(), python };
    this.#messages.clear();
    this.#advance();
  }

  choosePython(python) {
    this.#endSession(`This is a new session, under Python ${python}.`);
    this.work.python = python;
    this.#advance();
  }

  /** Find out whether the server is there, and still has the session. */
  async check() {
    const { session } = this.work;
    await (session ? this.#api.check(session) : this.#api.info()).catch((error) => this.#report(error, session));
  }

  #enqueue(items) {
    this.work.queue.push(...items);
    this.#messages.delete("refusal");
    this.#transcript.follow(true);
    this.#advance();
  }

  #undoReset() {
    const { entries, seed, draft } = this.#resets.pop();
    this.#endSession(null);
    this.work.entries.unshift(...entries);
    this.work.seed = seed;
    this.editor.putBack(draft);
    this.#replay();
  }

  /** Run each entry that had an effect and is not in the session, with the answers that it had. */
  #replay() {
    const { session, entries } = this.work;
    const missing = entries.filter(({ result }) => tookEffect(result)).map((entry) => isMissingFrom(session, entry));
    if (missing.lastIndexOf(false) > missing.indexOf(true)) this.#endSession(null); // or they would run out of order
    Object.assign(this.work, { replaying: true, gone: null, dismissed: false });
    this.#transcript.follow(true);
    this.#advance();
  }

  /** Start the next line, if there is one and none is running. */
  #advance() {
    const entry = this.#line ? null : this.#nextEntry();
    if (entry) this.#follow(entry);
    this.#draw();
    if (!this.#line) this.save();
  }

  #nextEntry() {
    const { work } = this;
    const begun = work.entries.find((entry) => !latestRun(entry).result); // before a reload
    if (begun) return begun;
    const missing = work.replaying && work.entries.find((entry) => isMissingFrom(work.session, entry));
    if (missing) {
      const lost = missing.uploads?.filter(({ content }) => content === null).map(({ name }) => name) ?? [];
      if (lost.length) this.#messages.set("files", `A reload could not keep ${lost.join(", ")}. Add that again.`);
      return Object.assign(missing, { again: { ...newRun(), earlier: latestRun(missing).answers } });
    }
    work.replaying = false;
    if (!work.queue.length) return null;
    const { code, uploads } = work.queue.shift();
    work.entries.push({ code, uploads, ...newRun() });
    if (work.entries.length > ENTRIES_TO_START_ANEW) this.#resets = [];
    return work.entries.at(-1);
  }

  async #follow(entry) {
    const run = latestRun(entry);
    const line = (this.#line = new Line(this.#api, entry, run, {
      session: () => this.#session(),
      sending: () => this.save(),
      changed: () => this.#answerAhead(),
      expired: (reason) => this.#expired(run.session, sentence(reason)),
    }));
    const refusal = await line.follow().catch((error) => error);
    if (line !== this.#line) return;
    this.#line = null;
    if (refusal) {
      this.#withdraw(entry);
      this.#report(refusal, run.session);
    } else if (lostSession(run.result)) {
      this.#endSession("This session's process was lost.");
    }
    if (entry.again && (wasStopped(run.result) || run.session !== this.work.session)) this.#withdraw(entry);
    this.#advance();
  }

  /** Forget a run that came to nothing. New code goes back to the prompt. */
  #withdraw(entry) {
    this.#halt();
    if (entry.again) return delete entry.again;
    this.work.entries = this.work.entries.filter((other) => other !== entry);
    this.editor.putBack(entry.code);
  }

  /** Let nothing more start. */
  #halt() {
    this.work.replaying = false;
    this.editor.putBack(...this.work.queue.splice(0).map(({ code }) => code));
  }

  /** A session is opened only when it is needed, so that looking at the page takes none. */
  async #session() {
    if (this.work.session) return this.work.session;
    const { seed, python } = this.work;
    const opening = (this.#opening ??= this.#api.open({ seed, python }));
    try {
      const session = await opening;
      if (opening === this.#opening) this.work.session = session;
      else if (session !== this.work.session) this.#api.close(session); // it was ended before it had opened
      return session;
    } finally {
      if (opening === this.#opening) this.#opening = null;
    }
  }

  #endSession(why) {
    const { work } = this;
    this.#line?.abandon();
    this.#line = this.#opening = null;
    this.#closeAnswerField();
    this.#halt();
    for (const entry of work.entries.filter((each) => !latestRun(each).result)) this.#withdraw(entry);
    if (work.session) this.#api.close(work.session);
    Object.assign(work, { session: null, gone: why, dismissed: false });
  }

  #expired(session, why) {
    if (session !== this.work.session) return;
    this.#halt();
    Object.assign(this.work, { session: null, gone: why, dismissed: false });
  }

  async #complete(text) {
    let session;
    try {
      return await this.#api.complete((session = await this.#session()), text);
    } catch (error) {
      this.#report(error, session);
      return [];
    }
  }

  #report(error, session) {
    if (!(error instanceof Refused)) throw error;
    const { status, message, retryAfter } = error;
    if (status === 404) this.#expired(session, sentence(message));
    else if (status !== 0 && status !== 401) this.#messages.set("refusal", sentence(message) + (retryAfter ? ` Try again in ${retryAfter} s.` : ""));
    this.#draw();
  }

  /** Answer input() as it was answered before, or with a line that was typed ahead. */
  #answerAhead() {
    const { question, answers, earlier } = this.#line.run;
    const [next] = this.work.queue;
    if (question && answers.length < earlier?.length) this.#line.answer(earlier[answers.length]);
    else if (question && !earlier && next?.typed && !next.code.includes("\n")) this.#line.answer(this.work.queue.shift().code);
    this.#draw();
  }

  #answer(text) {
    this.#asking.field.value = "";
    this.#line.answer(text);
    this.#transcript.follow(true);
    this.#draw();
    this.save();
  }

  /** An answer that was not sent goes to the prompt. */
  #closeAnswerField() {
    if (!this.#asking) return;
    const { field } = this.#asking;
    this.#asking = null;
    byId("prompt").hidden = false;
    if (document.activeElement === field) this.editor.focus();
    this.editor.putBack(field.value);
    field.remove();
  }

  #draw() {
    const { entries, session, queue } = this.work;
    const { trouble, locked } = this.#api;
    const run = this.#line?.run;
    if (this.#asking?.question !== run?.question) this.#closeAnswerField();
    this.#transcript.show(entries, session);
    if (run?.question && !this.#asking) this.#ask(run);
    byId("prompt").hidden = byId("hint").hidden = Boolean(this.#asking);
    byId("queued").replaceChildren(...queue.flatMap(({ code }) => (code ? highlight(code) : [])));
    this.#drawButtons();
    showNotices(this.#notices(), () => {
      this.#advance();
      this.focus();
    });
    document.body.classList.toggle("unreachable", Boolean(trouble));
    if (byId("unlock").hidden === locked) {
      byId("unlock").hidden = !locked;
      (locked ? byId("token") : this).focus();
    }
    clearTimeout(this.#recheck);
    if (trouble && !run) this.#recheck = setTimeout(() => this.check(), RECHECK_MS);
    this.#transcript.follow();
  }

  #ask(run) {
    // What was typed while the question was on its way is the start of its answer.
    const draft = run.earlier || this.editor.text.includes("\n") ? "" : this.editor.text;
    if (draft) this.editor.text = "";
    const entry = this.work.entries.find((each) => latestRun(each) === run);
    this.#asking = { question: run.question, field: this.#transcript.ask(entry, run.question.prompt, draft, (text) => this.#answer(text)) };
  }

  #drawButtons() {
    const isEmpty = this.work.entries.length === 0;
    byId("welcome").hidden = !isEmpty;
    byId("save").disabled = isEmpty;
    byId("stop").disabled = !this.#line;
    for (const id of ["tab", "older", "newer"]) byId(id).disabled = Boolean(this.#asking);
  }

  #undoOffer() {
    if (!this.#resets.length) return null;
    const actions = { Undo: () => this.#undoReset(), "Discard the old work": () => (this.#resets = []) };
    return { text: "The session was reset.", actions, quiet: this.work.entries.length > 0 };
  }

  #notices() {
    const messages = [...this.#messages].map(([topic, text]) => ({ text, actions: { Dismiss: () => this.#messages.delete(topic) } }));
    return [this.#undoOffer(), this.#troubleNotice(), this.#replayOffer(), ...messages];
  }

  #troubleNotice() {
    const { trouble } = this.#api;
    const run = this.#line?.run;
    const meanwhile = run?.stopping ? "The line will be stopped when it is back, unless it has ended." : "The page keeps trying, and no line will run twice.";
    return trouble && { text: `${sentence(trouble)} ${meanwhile}` };
  }

  #replayOffer() {
    const { work } = this;
    if (work.replaying) return { text: "Running the transcript again…", quiet: true };
    const missing = work.entries.filter((entry) => latestRun(entry).result && isMissingFrom(work.session, entry)).length;
    const dismiss = { Dismiss: () => (work.dismissed = true) };
    if (!missing) return work.gone && !work.session && !work.dismissed && { text: `${work.gone} A new one starts with your next line.`, actions: dismiss };
    const actions = { "Run the transcript again": () => this.#replay() };
    if (work.dismissed) return { text: "Some variables of the transcript are not in this session.", actions, quiet: true };
    const cause = work.gone ?? `${missing} of the entries ${missing === 1 ? "has" : "have"} not run again.`;
    return { text: `${cause} The transcript can bring your variables back.`, actions: { ...actions, ...dismiss } };
  }
}
