// The HTTP API, as one visitor's session. docs/web.md describes the requests.

/** The server said no, or could not be reached (status 0). */
export class Refused extends Error {
  constructor(status, reason, retryAfter) {
    super(reason);
    this.status = status;
    this.retryAfter = retryAfter;
  }
}

export class Api {
  #opening = null;

  constructor(token, session) {
    this.token = token;
    this.session = session;
  }

  async #request(method, path, body, headers = {}) {
    if (this.token) headers.Authorization = `Bearer ${encodeURI(this.token)}`;
    if (body) headers["Content-Type"] = "application/json";
    const response = await fetch(`api/${path}`, { method, headers, body: JSON.stringify(body) }).catch(() => {
      throw new Refused(0, "the server cannot be reached");
    });
    if (response.ok) return response;
    const { error = `the server answered ${response.status}` } = await response.json().catch(() => ({}));
    throw new Refused(response.status, error, response.headers.get("Retry-After"));
  }

  /** A session is opened only when it is needed, so that looking at the page takes none. */
  async #post(path, fields, headers) {
    if (!this.session) await (this.#opening ??= this.#open().finally(() => (this.#opening = null)));
    return this.#request("POST", path, { session: this.session, ...fields }, headers);
  }

  async #open() {
    this.session = (await (await this.#request("POST", "sessions")).json()).id;
  }

  async info() {
    return (await this.#request("GET", "info")).json();
  }

  /** Throws if the session has expired. */
  async check() {
    if (this.session) await this.#request("GET", `sessions/${this.session}`);
  }

  async close() {
    const session = this.session;
    this.session = null;
    if (session) await this.#request("DELETE", `sessions/${session}`).catch(() => {}); // it will expire anyway
  }

  /** Resolves once `code` has started, to its events. */
  async start(code) {
    return events(await this.#post("eval", { code }, { Accept: "application/x-ndjson" }));
  }

  async complete(text) {
    return (await (await this.#post("complete", { text })).json()).completions;
  }

  answer(text) {
    return this.#post("input", { text });
  }

  async stop() {
    if (this.session) await this.#post("stop");
  }
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  for (;;) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const lines = value.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop();
    for (const line of lines) yield JSON.parse(line);
  }
}
