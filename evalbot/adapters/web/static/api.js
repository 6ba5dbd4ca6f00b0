// The HTTP API. docs/web.md describes the requests.

// A streamed line has an event every three seconds, so this much silence means that something is wrong.
const PATIENCE_MS = 8000;
const QUEUE_PATIENCE_MS = 60_000; // for a reply that may wait for its turn in silence
const SLOWEST_BYTES_PER_MS = 100;

/** The server said no, or said nothing (status 0). */
export class Refused extends Error {
  constructor(status, reason, retryAfter) {
    super(reason);
    this.status = status;
    this.retryAfter = retryAfter;
  }
}

export class Api {
  token;
  trouble = null; // why the last request got no answer
  locked = false; // whether the last answer asked for a token
  onchange = () => {}; // of those two

  constructor(token) {
    this.token = token;
  }

  /** With `token`, this only tries that token. */
  info(token) {
    return this.#request("GET", "info", { token });
  }

  async open(settings) {
    return (await this.#request("POST", "sessions", { body: settings })).id;
  }

  /** Throws if the session has expired. */
  check(session) {
    return this.#request("GET", `sessions/${session}`);
  }

  close(session) {
    this.#request("DELETE", `sessions/${session}`).catch(() => {}); // it will expire anyway
  }

  /** The line's events. `session` goes first, since a balancer reads only the start of a large body. */
  events(session, line, signal) {
    return this.#replies("POST", "eval", { body: { session, ...line }, accept: "application/x-ndjson", signal });
  }

  answer(session, event, text) {
    return this.#request("POST", "input", { body: { session, event, text } });
  }

  stop(session, line) {
    return this.#request("POST", "stop", { body: { session, line } });
  }

  async complete(session, text) {
    return (await this.#request("POST", "complete", { body: { session, text }, patience: QUEUE_PATIENCE_MS })).completions;
  }

  script(transcript) {
    return this.#request("POST", "script", { body: transcript, patience: QUEUE_PATIENCE_MS });
  }

  async #request(method, path, options = {}) {
    let reply;
    for await (reply of this.#replies(method, path, options));
    return reply;
  }

  /** The JSON on each line of the reply. Throws Refused, or the reason of `signal`. */
  async *#replies(method, path, { body, token = this.token, accept = "application/json", signal, patience = PATIENCE_MS }) {
    const headers = { Accept: accept, "Content-Type": "application/json" };
    if (token) headers.Authorization = `Bearer ${encodeURI(token)}`;
    body = JSON.stringify(body);
    const silence = new AbortController();
    const unlessSilent = (promise, more = 0) => {
      const timer = setTimeout(() => silence.abort(), patience + more);
      return promise.finally(() => clearTimeout(timer));
    };
    try {
      const options = { method, headers, body, signal: AbortSignal.any([silence.signal, signal].filter(Boolean)) };
      const response = await unlessSilent(fetch(`api/${path}`, options), (body?.length ?? 0) / SLOWEST_BYTES_PER_MS);
      // A proxy's own error page is not JSON, and counts as no answer.
      const refusal = response.ok ? null : await unlessSilent(response.json());
      this.#note(null, token === this.token ? response.status === 401 : this.locked);
      if (refusal) throw new Refused(response.status, refusal.error, response.headers.get("Retry-After"));
      if (response.status === 204) return;
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      let partial = "";
      for (let read; !(read = await unlessSilent(reader.read())).done; ) {
        const lines = read.value.split("\n");
        lines[0] = partial + lines[0];
        partial = lines.pop();
        for (const line of lines) yield JSON.parse(line);
      }
      if (partial) yield JSON.parse(partial);
    } catch (error) {
      signal?.throwIfAborted();
      if (error instanceof Refused) throw error;
      this.#note(silence.signal.aborted ? "the server is not answering" : "the server cannot be reached", this.locked);
      throw new Refused(0, this.trouble);
    }
  }

  #note(trouble, locked) {
    if (trouble === this.trouble && locked === this.locked) return;
    Object.assign(this, { trouble, locked });
    this.onchange();
  }
}
