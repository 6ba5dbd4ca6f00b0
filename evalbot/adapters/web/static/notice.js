// The card above the prompt, for news about the session or the server.

import { byId, element } from "./dom.js";

export function hideNotice() {
  byId("notice").hidden = true;
}

/** `actions` maps a button's label to what it does. The first is the suggested one. */
export function showNotice(text, actions = {}) {
  const buttons = Object.entries({ ...actions, Dismiss: actions.Dismiss ?? (() => {}) }).map(([label, action], index) => {
    const onclick = () => {
      hideNotice();
      byId("code").focus();
      action();
    };
    return element("button", { className: index === 0 && label in actions ? "primary" : "", onclick }, label);
  });
  byId("notice").replaceChildren(element("p", {}, text), ...buttons);
  byId("notice").hidden = false;
  byId("prompt").scrollIntoView({ block: "nearest" });
}
