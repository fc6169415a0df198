// The form, and what it sends. An id in the page's address opens that capture in its place.
import { closeCapture, idInAddress, openCapture } from "./capture.js";
import { forgetOutcome, hint, noteOutcome } from "./hints.js";
import { byId, valueOf } from "./pane.js";
import { get, inspect, key } from "./proxy.js";
import { listRecent } from "./recent.js";
import { Reply, introduce, say } from "./reply.js";

const QUESTION = { plain: byId("message").defaultValue, withTool: "What is the weather in Oslo?" };
const CITY = { type: "object", properties: { city: { type: "string" } }, required: ["city"] };
const TOOL = { type: "function", function: { name: "weather", description: "Look up the weather.", parameters: CITY } };
const PAUSE_MS = 400;

let running = null;
let typing = 0;

// What a reply says of the controls holds only until one of these changes.
const SETTINGS = ["model", "thinking", "effort", "budget"];
const settings = () => JSON.stringify(SETTINGS.map(valueOf));

function chatRequest() {
  const request = { model: valueOf("model").trim(), messages: [{ role: "user", content: valueOf("message") }] };
  if (valueOf("thinking") === "forced") request.thinking_forced_open = true;
  else if (valueOf("thinking")) request.enable_thinking = valueOf("thinking") === "on";
  if (valueOf("effort")) request.reasoning_effort = valueOf("effort");
  if (valueOf("budget")) request.thinking_token_budget = Number(valueOf("budget"));
  if (byId("tool").checked) request.tools = [TOOL];
  return request;
}

function showFailure({ message, status }) {
  if (status === 401) hint("key", key() ? "This key was refused." : "A key is needed.");
  say(message, true);
}

async function send() {
  running?.abort();
  const mine = (running = new AbortController());
  const reply = new Reply();
  hint("key", "");
  forgetOutcome();
  byId("stop").disabled = false;
  say("Waiting for the upstream…");
  try {
    if (!valueOf("model")) await listModels();
    const asked = settings();
    await inspect(chatRequest(), mine.signal, (event) => {
      if (event.type === "plan" && !byId("listed").length) listModels(); // an earlier try may have failed
      if (event.type === "prompt") say("Receiving…");
      if (event.ignored && settings() === asked) noteOutcome(event);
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
  const isTyping = document.activeElement === byId("model") && !running;
  if (!isTyping) byId("model").value ||= names[0] ?? "";
  byId("listed").hidden = names.every((name) => name === valueOf("model"));
  byId("listed").value = valueOf("model");

  const isReached = !failure || (failure.status && failure.status !== 401 && failure.status < 502);
  hint("model", isReached && !names.length ? "None is listed. Type its name." : "");
  if (!isReached && !running && !idInAddress()) showFailure(failure);
}

async function showCapture() {
  if (running) finish();
  forgetOutcome();
  await openCapture(idInAddress()).catch((failure) => {
    showFailure(failure);
    if (failure.status === 401) byId("key").focus();
  });
}

async function followAddress() {
  if (!idInAddress()) return closeCapture();
  scrollTo(0, 0);
  await showCapture();
}

function goTo(address) {
  history.pushState(null, "", address);
  followAddress();
}

// All that depends on the key.
function load() {
  clearTimeout(typing);
  listModels();
  listRecent();
  if (idInAddress()) showCapture();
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
  if (idInAddress()) load(); // the key is the only field then
  else send();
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
  goTo(`#${encodeURIComponent(valueOf("request-id").trim())}`);
});
byId("close").addEventListener("click", () => goTo(location.pathname));
addEventListener("hashchange", followAddress);
byId("refresh").addEventListener("click", listRecent);
byId("listed").addEventListener("change", () => {
  byId("model").value = valueOf("listed");
  forgetOutcome();
});
byId("model").addEventListener("input", () => (byId("listed").value = valueOf("model")));
byId("key").addEventListener("input", keyChanged);
byId("tool").addEventListener("change", toolSwitched);
for (const id of SETTINGS) byId(id).addEventListener("input", forgetOutcome);

introduce();
forgetOutcome(); // the browser may have restored the form
load();
