// The list of the latest requests that --capture has kept.
import { byId, element } from "./pane.js";
import { get } from "./proxy.js";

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
  markOpened(opened);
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

export function markOpened(id) {
  opened = id;
  for (const row of byId("recent-rows").rows) row.ariaCurrent = row.dataset.id === id ? "true" : null;
}
