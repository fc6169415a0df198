// One capture, replayed into the panes. Its request takes the place of the form.
import { byId, element } from "./pane.js";
import { get } from "./proxy.js";
import { markOpened } from "./recent.js";
import { Reply, introduce, say } from "./reply.js";

const FIELDS = { reasoning_content: "reasoning", content: "content", tool_calls: "call" };
const LONGEST_JSON = 600; // an image or a list of tools would fill the page

let opening = 0; // only the latest may show its result

// It can be passed on as a link.
export function idInAddress() {
  try {
    return decodeURIComponent(location.hash.slice(1));
  } catch {
    return location.hash.slice(1); // a stray % sign
  }
}

function replaceForm(isReplaced) {
  byId("request").classList.toggle("shows-capture", isReplaced);
  byId("request").noValidate = isReplaced;
  byId("close").hidden = !isReplaced;
  byId("captured").hidden = true;
}

export function closeCapture() {
  opening++;
  replaceForm(false);
  markOpened(null);
  introduce();
  byId("message").focus();
}

export async function openCapture(id) {
  const mine = ++opening;
  const reply = new Reply();
  replaceForm(true);
  say("Opening the capture…");
  const report = await get(`captures?id=${encodeURIComponent(id)}`).catch((failure) => ({ failure }));
  if (mine !== opening) return;
  markOpened(report.id);
  if (report.failure) throw report.failure;
  showRequest(report.request);
  showReply(reply, report);
}

function showReply(reply, { id, api, model, server, status, error, prompt, readings, decisions, choices }) {
  reply.plan({ facts: { request: id, api, model: model ?? "none", server: server ?? "none" } });
  if (prompt) reply.prompt(prompt);
  for (const reading of readings) reply.reading(reading);

  const sentences = decisions.slice(0, decisions.length - (choices[0]?.decisions.length ?? 0)); // those of no choice
  for (const choice of choices) {
    if (choices.length > 1) reply.choice(choice);
    showChoice(reply, choice);
    const changed = Object.keys(choice.changed).map((name) => `At the time, the client got another ${name} than this.`);
    const lead = choices.length > 1 ? `Choice ${choice.index}: ` : "";
    sentences.push(...[...choice.decisions, ...changed].map((sentence) => lead + sentence));
  }
  reply.decisions(sentences);

  const finishes = choices.map(({ finish }) => finish ?? "none").join(", ") || "none";
  const ending = error?.message ?? `finish reason: ${finishes}`;
  say(`Replayed from its capture · status ${status} · ${ending}`, Boolean(error));
}

function showChoice(reply, { raw_fields, reasoning, content, tool_calls, call_repairs, repairs }) {
  for (const { field, text } of raw_fields) reply.raw({ field: FIELDS[field], text });
  if (reasoning) reply.reasoning({ text: reasoning });
  if (reasoning && repairs.includes("unclosed_thought")) reply.retraction();
  if (content) reply.answer({ text: content });
  for (const [number, call] of tool_calls.entries()) {
    reply.call({ number, name: call.name, text: call.arguments, repairs: call_repairs[number] });
  }
}

// As the client sent it, in any of the three APIs.
function showRequest({ model, system, instructions, messages, input, ...settings }) {
  const turns = [system ?? instructions ?? []].flat().map((content) => ({ role: "system", content }));
  for (const turn of [messages ?? input ?? []].flat()) {
    turns.push(typeof turn === "string" ? { role: "user", content: turn } : turn);
  }
  const list = byId("messages");
  const addRow = (name, text, className = "") =>
    list.append(element("dt", name, { className }), element("dd", text, { className }));
  list.replaceChildren();
  for (const turn of turns) addRow(turn?.role ?? turn?.type, textOfTurn(turn));
  for (const [name, value] of Object.entries(settings)) addRow(name, brief(value), "setting");
  byId("captured").hidden = false;
}

function textOfTurn(turn) {
  const { role, type, content, ...others } = turn ?? {};
  const parts = [content ?? []].flat().map((part) => (typeof part === "string" ? part : (part?.text ?? brief(part))));
  return [...parts, ...Object.entries(others).map(([name, value]) => `${name}: ${brief(value)}`)].join("\n");
}

function brief(value) {
  const text = JSON.stringify(value);
  return text.length > LONGEST_JSON ? `${text.slice(0, LONGEST_JSON)}…` : text;
}
