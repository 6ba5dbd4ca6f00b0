// The cards with news and offers. They are drawn from the page's state each time, so none can push another out.

import { byId, element } from "./dom.js";

let shown = new Map(); // by what each card says

function card({ text, actions = {}, quiet }) {
  const buttons = Object.keys(actions).map((label, index) => {
    const className = quiet ? "link" : index === 0 && label !== "Dismiss" ? "primary" : "";
    return element("button", { className }, label);
  });
  return element("div", quiet ? { className: "quiet" } : { className: "card", role: "alert" }, element("p", {}, text), ...buttons);
}

/** Each notice has `text`, `actions` from a button's label to what it does, and `quiet`. A false one is left out. */
export function showNotices(notices, afterAction) {
  const now = new Map();
  for (const notice of notices.filter(Boolean)) {
    // A card that says the same stays in place, for a screen reader and for a click that has begun.
    const key = JSON.stringify([notice.text, notice.quiet, Object.keys(notice.actions ?? {})]);
    now.set(key, shown.get(key) ?? byId("notices").appendChild(card(notice)));
    for (const button of now.get(key).querySelectorAll("button")) {
      button.onclick = ({ detail }) => {
        if (detail > 1) return; // the rest of a double click, which began on what was here before
        notice.actions[button.textContent]();
        afterAction();
      };
    }
  }
  for (const [key, old] of shown) if (!now.has(key)) old.remove();
  shown = now;
}
