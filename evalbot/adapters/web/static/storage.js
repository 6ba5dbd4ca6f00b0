// What outlives a reload. The work stays with its tab, so the next student at this computer does not find it.

function attempt(action) {
  try {
    return action();
  } catch {
    return undefined; // storage is switched off or full
  }
}

export const preference = (name) => attempt(() => localStorage.getItem(`evalbot.${name}`));
export const setPreference = (name, value) => attempt(() => localStorage.setItem(`evalbot.${name}`, value));

export const loadWork = () => attempt(() => JSON.parse(sessionStorage.getItem("evalbot.work"))) ?? {};

// Browsers store about 5 MB. Past that, the code is what matters.
const LARGEST_FILE = 1_000_000;
const SHORTENED = 500;

const withoutLargeFiles = (key, value) => (key === "content" && value?.length > LARGEST_FILE ? null : value);

const isLong = (text) => text?.length > SHORTENED;
const cut = (text) => (isLong(text) ? `${text.slice(0, SHORTENED).toWellFormed()}…\n` : text);

function shorten(key, value) {
  if (key === "content") return null;
  if (!value?.printed) return value;
  const printed = value.printed.filter(({ kind }) => kind !== "figure");
  const { result } = value;
  return {
    ...value,
    shortened: value.shortened || [result?.value, ...printed.map(({ text }) => text)].some(isLong),
    printed: printed.map(({ kind, text }) => ({ kind, text: cut(text) })),
    result: result && { ...result, value: cut(result.value), traceback: cut(result.traceback) },
  };
}

export function saveWork(work) {
  const save = (replacer) => attempt(() => sessionStorage.setItem("evalbot.work", JSON.stringify(work, replacer)) ?? true);
  return save(withoutLargeFiles) || save(shorten);
}

/** A link carries the token after its #, which browsers send to no server. It is then taken off the address bar. */
export function tokenFromLink() {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (!token) return undefined;
  history.replaceState(null, "", location.pathname);
  return attempt(() => decodeURIComponent(token));
}
