// Every element is made here, from strings that stay text. The page never parses HTML.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Characters that would show as nothing, or reorder the text around them.
const HIDDEN = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;

export function visible(text) {
  return text.replace(/\r\n?/g, "\n").replace(HIDDEN, (character) => {
    const digits = character.charCodeAt(0).toString(16).padStart(2, "0");
    return (digits.length === 2 ? "\\x" : "\\u") + digits;
  });
}

export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;
