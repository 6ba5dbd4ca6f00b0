// Follows one run of an entry to its result, through lost connections and reloads. Its id makes it safe to send again.
//
// Meanwhile the run also holds: `sent`, once the server may have it; `seen`, the number of its last event;
// `question`, while input() waits; `answer`, until the next event; and `stopping`.

import { Refused } from "./api.js";
import { sentence } from "./dom.js";
import { print, unfinished } from "./entries.js";
import { fromApi, toApi } from "./files.js";

const RETRY_MS = 1000;
const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000 || RETRY_MS));

/** Whether the same request may get through later. */
const isPassing = ({ status }) => [0, 401, 408, 429, 503].includes(status);

export class Line {
  #api;
  #entry;
  #abandoned = new AbortController();
  #handlers;

  /** `handlers` has session(), which resolves to an open one, sending(), changed() and expired(reason). */
  constructor(api, entry, run, handlers) {
    this.#api = api;
    this.#entry = entry;
    this.run = run;
    this.#handlers = handlers;
  }

  /** Resolves once the run has a result, or is abandoned. Throws Refused only if the code has had no effect. */
  async follow() {
    const { run } = this;
    const { signal } = this.#abandoned;
    if (run.answer) this.#sendAnswer();
    while (!run.result && !signal.aborted) {
      const mayHaveRun = run.sent;
      try {
        await this.#listen();
        if (!run.result) await pause();
      } catch (error) {
        if (signal.aborted) return;
        if (!(error instanceof Refused) || (run.stopping && !run.sent)) throw error;
        if (error.status === 404) this.#handlers.expired(error.message);
        if (error.status === 0 || (mayHaveRun && isPassing(error))) await pause(error.retryAfter);
        else if (run.seen || error.status === 409) this.#finish(unfinished(this.#whyUnfinished(error)));
        else throw error;
      }
    }
  }

  answer(text) {
    const { run } = this;
    run.answer = { event: run.question.event, text };
    run.question = undefined;
    run.answers.push(text);
    print(run, `${text ?? ""}\n`, "typed");
    this.#sendAnswer();
  }

  stop() {
    const { run } = this;
    run.stopping = true;
    if (run.sent) this.#insist(() => this.#api.stop(run.session, run.id));
  }

  abandon() {
    this.#abandoned.abort();
  }

  async #listen() {
    const { run } = this;
    run.session ??= await this.#handlers.session();
    if (run.stopping) await this.#api.stop(run.session, run.id); // first, in case the line never arrived
    run.sent = true;
    this.#handlers.sending();
    const { code, uploads = [] } = this.#entry;
    const line = { line: run.id, after: run.seen, code, whole: true, files: toApi(run.seen ? [] : uploads) };
    for await (const event of this.#api.events(run.session, line, this.#abandoned.signal)) {
      if ("error" in event && !run.seen) throw new Refused(event.status, event.error);
      if (event.event) this.#take(event);
    }
  }

  #take(event) {
    const { run } = this;
    Object.assign(run, { seen: event.event, answer: undefined, question: "prompt" in event ? event : undefined });
    print(run, event.output ?? event.prompt ?? "");
    if ("image" in event) print(run, event.image, "figure");
    if ("result" in event) {
      const { status, value, error, traceback, truncated, files, exited } = event.result;
      this.#finish({ status, value, error, traceback, truncated, exited, files: fromApi(files) });
    }
    if ("error" in event) {
      if (event.status === 404) this.#handlers.expired(event.error);
      this.#finish(unfinished(this.#whyUnfinished(new Refused(event.status, event.error))));
    }
    this.#handlers.changed();
  }

  #whyUnfinished({ status, message }) {
    return sentence(status === 404 ? `this line did not finish, since ${message}` : message);
  }

  #finish(result) {
    for (const field of ["sent", "seen", "question", "answer", "stopping"]) delete this.run[field];
    this.run.result = result;
  }

  #sendAnswer() {
    const { session, answer } = this.run;
    this.#insist(() => this.#api.answer(session, answer.event, answer.text));
  }

  /** Send until the server has it. If it refuses for good, the line's own events say why. */
  async #insist(send) {
    while (!this.run.result && !this.#abandoned.signal.aborted) {
      try {
        return await send();
      } catch (error) {
        if (!isPassing(error)) return;
        await pause(error.retryAfter);
      }
    }
  }
}
