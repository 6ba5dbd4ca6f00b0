// Files, between the visitor's computer and the base64 of the API.

import { element } from "./dom.js";

export function sizeText(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  return bytes < 1e6 ? `${Math.round(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

export function readFile(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, size: file.size, content: reader.result.split(";base64,")[1] ?? "" });
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

export const fromApi = (files) =>
  Object.entries(files).map(([name, content]) => ({ name, content, size: (content.length * 3) / 4 - content.slice(-2).split("=").length + 1 }));

export const toApi = (files) => Object.fromEntries(files.filter(({ content }) => content !== null).map(({ name, content }) => [name, content]));

export function bytesOf({ content }) {
  const text = atob(content);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}

/** The type is one that no browser shows, since a page that the code wrote must not open as this site's. */
export function download(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  element("a", { href, download: name.split("/").at(-1) }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
