// The transcript's data, and what it means.
//
// An entry is { code, uploads } and the fields of its first run. If it has been run again, `again` is its latest run.
// A run is { id, session, printed: [{ kind, text }], answers, result }, and until it has a result, what line.js adds.
// A file, uploaded or made, is { name, size, content }. The content is base64, or null if a reload could not keep it.

// What the sandbox says for two outcomes that have no status of their own.
const STOPPED = "KeyboardInterrupt: stopped";
const PROCESS_LOST = "the session's process was lost";

/** 53 bits. crypto.randomUUID is missing on plain HTTP. */
export const randomNumber = () => Number(crypto.getRandomValues(new BigUint64Array(1))[0] >> 11n);

export const newRun = () => ({ id: randomNumber().toString(36), session: null, printed: [], answers: [], result: null });

export const latestRun = (entry) => entry.again ?? entry;

/** Stands in for a result that never came. */
export const unfinished = (error) => ({ status: "unfinished", error });

export const lostSession = ({ status, error }) => status === "crashed" && error.startsWith(PROCESS_LOST);

export const wasStopped = ({ error, traceback }) => Boolean(error?.startsWith(STOPPED)) && !traceback;

/** Whether a line changed the session. An exception keeps what came before it; a limit or a stop keeps nothing. */
export const tookEffect = (result) => ["ok", "error", "rejected"].includes(result?.status) && !wasStopped(result);

export const wasUndone = (result) => !tookEffect(result) && !lostSession(result) && result.status !== "unfinished";

/** Whether the entry's effects are not in this session. */
export const isMissingFrom = (session, entry) => tookEffect(entry.result) && latestRun(entry).session !== session;

export function print(run, text, kind = "") {
  const last = run.printed.at(-1);
  if (last?.kind === kind && kind !== "figure") last.text += text;
  else if (text) run.printed.push({ kind, text });
}

/** What a run printed, without the figures and the answers. */
export const outputOf = ({ printed }) => printed.map(({ kind, text }) => (kind ? "" : text)).join("");

/** Whether running it again gave something else, an object's address aside. */
export function differs(entry) {
  const isWhole = !entry.shortened && !entry.again.shortened;
  const outcome = (run) => JSON.stringify([run.result.error, isWhole && [outputOf(run), run.result.value]]);
  const [first, again] = [entry, entry.again].map((run) => outcome(run).replace(/ at 0x[\da-f]+/gi, ""));
  return first !== again;
}

/** The line of this entry that the traceback ends on. Entries are numbered upwards, so its own is the highest. */
export function blamedLine({ traceback }) {
  const frames = [...(traceback ?? "").matchAll(/^ *File "<input-(\d+)>", line (\d+)/gm)];
  const own = Math.max(...frames.map((frame) => frame[1]));
  return Number(frames.findLast((frame) => Number(frame[1]) === own)?.[2]);
}
