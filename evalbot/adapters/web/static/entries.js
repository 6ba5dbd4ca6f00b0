// An entry is plain data: { code, printed: [{ kind, text }], answers, result }. This is what its result means.

// What the sandbox says for two outcomes that have no status of their own.
const STOPPED = "KeyboardInterrupt: stopped";
const PROCESS_LOST = "the session's process was lost";

/** Stands in for a result that never came. */
export const unfinished = (error) => ({ status: "unfinished", error });

export const lostSession = ({ status, error }) => status === "crashed" && error.startsWith(PROCESS_LOST);

/** Whether a line changed the session. An exception keeps what came before it; a limit or a stop keeps nothing. */
export const tookEffect = ({ status, error, traceback }) =>
  ["ok", "error", "rejected"].includes(status) && (error !== STOPPED || Boolean(traceback));

export const wasUndone = (result) => !tookEffect(result) && !lostSession(result) && result.status !== "unfinished";

/** The line of this entry that the traceback ends on. Entries are numbered upwards, so its own is the highest. */
export function blamedLine({ traceback }) {
  const frames = [...(traceback ?? "").matchAll(/^ *File "<input-(\d+)>", line (\d+)/gm)];
  const own = Math.max(...frames.map((frame) => frame[1]));
  return Number(frames.findLast((frame) => Number(frame[1]) === own)?.[2]);
}
