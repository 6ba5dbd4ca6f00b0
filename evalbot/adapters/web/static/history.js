// Earlier input, for the arrow keys.

const KEPT = 200; // more than anyone steps through, and small beside the browser's storage quota

export class History {
  #position;
  #draft = "";

  constructor(lines) {
    this.lines = lines;
    this.#position = lines.length;
  }

  add(code) {
    if (code !== this.lines.at(-1)) this.lines = [...this.lines, code].slice(-KEPT);
    this.#position = this.lines.length;
  }

  /** The text `step` places away, if there is one. What was being typed comes back after the newest. */
  move(step, current) {
    const position = this.#position + step;
    if (position < 0 || position > this.lines.length) return undefined;
    if (this.#position === this.lines.length) this.#draft = current;
    this.#position = position;
    return this.lines[position] ?? this.#draft;
  }
}
