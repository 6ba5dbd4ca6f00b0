// Earlier input, for the arrow keys. No text that was typed is lost by moving through it.

const KEPT = 200; // more than anyone steps through, and small beside the browser's storage quota

export class History {
  #lines;
  #position;
  #edits = new Map(); // by position. New code is the edit of the position after the newest

  constructor(lines) {
    this.#lines = lines;
    this.#position = lines.length;
  }

  /** With the edits that were left behind at other positions, as lines of their own. */
  get lines() {
    const left = [...this.#edits].filter(([at, text]) => at !== this.#position && text.trim() && text !== this.#lines[at]);
    return [...this.#lines, ...left.map(([, text]) => text)];
  }

  add(code) {
    const { lines } = this;
    this.#lines = (code === lines.at(-1) ? lines : [...lines, code]).slice(-KEPT);
    this.#position = this.#lines.length;
    this.#edits.clear();
  }

  /** The text `step` places away, if there is one. */
  move(step, current) {
    const position = this.#position + step;
    if (position < 0 || position > this.#lines.length) return undefined;
    this.#edits.set(this.#position, current);
    this.#position = position;
    return this.#edits.get(position) || (this.#lines[position] ?? "");
  }
}
