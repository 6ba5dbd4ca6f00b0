// The list of names under the prompt.

import { element } from "./dom.js";

export class Completions {
  #list;
  #field;
  #onChoose;
  #names = [];
  #selected = 0;

  constructor(list, field, onChoose) {
    this.#list = list;
    this.#field = field;
    this.#onChoose = onChoose;
    list.addEventListener("mousedown", (event) => event.preventDefault()); // keeps the caret in the field
  }

  get isOpen() {
    return this.#names.length > 0;
  }

  get selected() {
    return this.#names[this.#selected];
  }

  show(names) {
    this.#names = names;
    this.#list.hidden = !this.isOpen;
    this.#list.replaceChildren(
      ...names.map((name, index) =>
        element("li", { id: `completion-${index}`, role: "option", onclick: () => this.choose(index) }, name.split(".").at(-1)),
      ),
    );
    this.#selected = 0;
    if (this.isOpen) this.#list.scrollIntoView({ block: "nearest" });
    if (this.isOpen) this.move(0);
    else this.#field.removeAttribute("aria-activedescendant");
  }

  close() {
    this.show([]);
  }

  /** Keep only the names that begin with `prefix`. */
  narrow(prefix) {
    this.show(this.#names.filter((name) => prefix && name.startsWith(prefix)));
  }

  move(step) {
    const options = this.#list.children;
    options[this.#selected].ariaSelected = "false";
    this.#selected = (this.#selected + step + options.length) % options.length;
    const option = options[this.#selected];
    option.ariaSelected = "true";
    option.scrollIntoView({ block: "nearest" });
    this.#field.setAttribute("aria-activedescendant", option.id);
  }

  choose(index = this.#selected) {
    const name = this.#names[index];
    this.close();
    this.#onChoose(name);
  }
}
