// The requests that --capture has kept: a list of the latest, and any one of them replayed into the panes.
import { byId, element } from "./pane.js";
import { get } from "./proxy.js";
import { Reply, say } from "./reply.js";

const FIELDS = { reasoning_content: "reasoning", reasoning: "reasoning", content: "content", tool_calls: "call" };
const ONLY_OWN = "Only requests with the API key above are listed. The key of --admin-key shows all.";

let opened = null;

// Stays hidden without --capture, and until the key is right.
export async function listRecent() {
  const { recent = [], only_own, failure } = await get("captures").catch((failure) => ({ failure }));
  if (failure && !failure.status) return;
  byId("recent").hidden = Boolean(failure) && failure.status !== 403;
  byId("find").hidden = Boolean(failure);
  const notes = [!recent.length && "None has been captured yet.", only_own && ONLY_OWN];
  byId("recent-note").textContent = failure?.message ?? notes.filter(Boolean).join(" ");
  byId("recent-table").hidden = !recent.length;
  byId("recent-rows").replaceChildren(...recent.map(rowOf));
  markOpened();
}

function when(time) {
  return time.toDateString() === new Date().toDateString() ? time.toLocaleTimeString() : time.toLocaleString();
}

function rowOf({ id, time, model, api, status, error, repairs }) {
  const link = element("a", id, { href: `#${encodeURIComponent(id)}` });
  const cells = [link, when(new Date(time)), model, api, [status, error].join(" "), repairs?.join(", ")];
  const row = element("tr", "", { className: error || status >= 400 ? "failed" : "" });
  row.dataset.id = id;
  for (const cell of cells) row.insertCell().append(cell ?? "");
  return row;
}

function markOpened() {
  for (const row of byId("recent-rows").rows) row.ariaCurrent = row.dataset.id === opened ? "true" : null;
}

// The id in the page's address, which can be passed on as a link.
export function idInAddress() {
  try {
    return decodeURIComponent(location.hash.slice(1));
  } catch {
    return location.hash.slice(1); // a stray % sign
  }
}

export function closeCapture() {
  opened = null;
  history.replaceState(null, "", location.pathname);
  markOpened();
}

export async function openCapture(id) {
  opened = id;
  markOpened();
  const reply = new Reply();
  const report = await get(`captures?id=${encodeURIComponent(id)}`).catch((failure) => ({ failure }));
  if (opened !== id) return;
  if (report.failure) throw report.failure;
  const { prompt, error } = report;
  reply.plan({ facts: { request: id, model: report.model ?? "none", server: report.server ?? "none" } });
  if (prompt) reply.prompt({ ...prompt, before: prompt.ending.slice(0, prompt.ending.length - prompt.prefill.length) });
  for (const { field, text } of report.raw_fields) reply.raw({ field: FIELDS[field], text });
  if (report.reasoning) reply.reasoning({ text: report.reasoning });
  if (report.content) reply.answer({ text: report.content });
  for (const [number, call] of report.tool_calls.entries()) {
    reply.call({ number, name: call.name, text: call.arguments });
  }
  const changed = Object.keys(report.changed).map((name) => `At the time, the client got another ${name} than this.`);
  reply.decisions([...report.decisions, ...changed]);
  const ending = error?.message ?? `finish reason: ${report.finish ?? "none"}`;
  say(`Replayed from its capture · status ${report.status} · ${ending}`, Boolean(error));
}
