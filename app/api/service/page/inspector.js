// The form: what it sends, and what is said beside its fields.
import { byId } from "./pane.js";
import { get, inspect, key } from "./proxy.js";
import { closeCapture, idInAddress, listRecent, openCapture } from "./recent.js";
import { Reply, introduce, say } from "./reply.js";

const QUESTION = { plain: byId("message").defaultValue, withTool: "What is the weather in Oslo?" };
const CITY = { type: "object", properties: { city: { type: "string" } }, required: ["city"] };
const TOOL = { type: "function", function: { name: "weather", description: "Look up the weather.", parameters: CITY } };
// The form's field that sets each field of the request.
const CONTROLS = {
  enable_thinking: "thinking",
  thinking_forced_open: "thinking",
  reasoning_effort: "effort",
  thinking_token_budget: "budget",
};
const PAUSE_MS = 400;

let running = null;
let typing = 0;

const valueOf = (id) => byId(id).value;
const hint = (id, text) => (byId(`${id}-hint`).textContent = text);

function chatRequest() {
  const request = { model: valueOf("model").trim(), messages: [{ role: "user", content: valueOf("message") }] };
  if (valueOf("thinking") === "forced") request.thinking_forced_open = true;
  else if (valueOf("thinking")) request.enable_thinking = valueOf("thinking") === "on";
  if (valueOf("effort")) request.reasoning_effort = valueOf("effort");
  if (valueOf("budget")) request.thinking_token_budget = Number(valueOf("budget"));
  if (byId("tool").checked) request.tools = [TOOL];
  return request;
}

function showIgnored({ ignored = [] }) {
  for (const name of ignored) if (CONTROLS[name]) hint(CONTROLS[name], "Ignored for this model.");
}

function showFailure({ message, status }) {
  if (status === 401) hint("key", key() ? "This key was refused." : "A key is needed.");
  say(message, true);
}

async function send() {
  running?.abort();
  const mine = (running = new AbortController());
  const reply = new Reply();
  closeCapture();
  for (const id of ["key", ...Object.values(CONTROLS)]) hint(id, "");
  byId("stop").disabled = false;
  say("Waiting for the upstream…");
  try {
    if (!valueOf("model")) await listModels();
    await inspect(chatRequest(), mine.signal, (event) => {
      if (event.type === "prompt") say("Receiving…");
      showIgnored(event);
      reply[event.type](event);
    });
  } catch (failure) {
    if (!mine.signal.aborted) showFailure(failure);
  }
  if (running === mine) finish();
  setTimeout(listRecent, PAUSE_MS); // a capture is written just after its reply
}

function finish() {
  running.abort();
  running = null;
  if (document.activeElement === byId("stop")) byId("message").focus();
  byId("stop").disabled = true;
}

async function listModels() {
  const keyUsed = key();
  const { data, failure } = await get("../v1/models").catch((failure) => ({ failure }));
  if (key() !== keyUsed) return; // the answer for the newer key is on its way
  const names = Array.isArray(data) ? data.map(({ id }) => id) : [];
  byId("listed").replaceChildren(...names.map((name) => new Option(name)));
  byId("listed").hidden = names.length < 2;
  if (document.activeElement !== byId("model")) byId("model").value ||= names[0] ?? "";
  byId("listed").value = valueOf("model");

  const isReached = !failure || (failure.status && failure.status !== 401 && failure.status < 502);
  hint("model", isReached && !names.length ? "None is listed. Type its name." : "");
  if (!isReached && !running) showFailure(failure);
}

async function showCapture() {
  if (!idInAddress()) return;
  if (running) finish();
  await openCapture(idInAddress()).catch(showFailure);
  byId("status").scrollIntoView({ block: "nearest" });
}

// All that depends on the key.
function load() {
  listModels();
  listRecent();
  showCapture();
}

function keyChanged() {
  if (byId("key-hint").textContent || byId("status").classList.contains("error")) say("");
  hint("key", "");
  clearTimeout(typing);
  typing = setTimeout(load, PAUSE_MS);
}

function toolSwitched() {
  const isUntouched = Object.values(QUESTION).includes(valueOf("message"));
  if (isUntouched) byId("message").value = byId("tool").checked ? QUESTION.withTool : QUESTION.plain;
}

byId("request").addEventListener("submit", (event) => {
  event.preventDefault();
  send();
});
byId("message").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("request").requestSubmit();
});
byId("stop").addEventListener("click", () => {
  finish();
  say("Stopped.");
});
byId("find").addEventListener("submit", (event) => {
  event.preventDefault();
  history.pushState(null, "", `#${encodeURIComponent(valueOf("request-id").trim())}`);
  showCapture();
});
addEventListener("hashchange", showCapture);
byId("refresh").addEventListener("click", listRecent);
byId("listed").addEventListener("change", () => (byId("model").value = valueOf("listed")));
byId("model").addEventListener("input", () => (byId("listed").value = valueOf("model")));
byId("key").addEventListener("input", keyChanged);
byId("tool").addEventListener("change", toolSwitched);
for (const id of new Set(Object.values(CONTROLS))) byId(id).addEventListener("input", () => hint(id, ""));

introduce();
load();
