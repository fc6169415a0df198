// Model text reaches the page only through textContent and text nodes, never as HTML.
const byId = (id) => document.getElementById(id);
const form = byId("request");
const fields = form.elements;

const MEANINGS = {
  open: "A start marker is prefilled, so the output begins as reasoning.",
  closed: "The thought is closed, so the output begins as the answer.",
  undecided: "Nothing is prefilled, so the model decides.",
};
const SOURCES = {
  upstream: "Rendered by the upstream.",
  local: "Rendered by the proxy.",
  prefill: "The proxy continued the turn from this state.",
  none: "There was no template to render.",
};
const OUTPUTS = ["before", "prefill", "meaning", "raw", "reasoning", "answer", "reasoning-time", "answer-time"];

let running = null;
let facts = [];

const visible = (text) => text.replaceAll("\n", "↵\n");
const authorization = () => (fields.key.value ? { authorization: `Bearer ${fields.key.value.trim()}` } : {});

function say(text, isError = false) {
  byId("status").textContent = text;
  byId("status").classList.toggle("error", isError);
}

function append(id, node) {
  const box = byId(id);
  const follows = box.scrollTop + box.clientHeight >= box.scrollHeight - 4;
  box.append(node);
  if (follows) box.scrollTop = box.scrollHeight;
}

function showText(id, { text, ms }) {
  byId(`${id}-time`).textContent ||= `first after ${ms} ms`;
  append(id, text);
}

const handlers = {
  prompt({ state, source, before, prefill, summary, ignored }) {
    if (!byId("state").hidden) return; // a later leg of the same turn
    Object.assign(byId("state"), { textContent: state, hidden: false });
    byId("before").textContent = visible(before);
    byId("prefill").textContent = visible(prefill);
    byId("meaning").textContent = `${MEANINGS[state]} ${SOURCES[source]}`;
    byId("summary").textContent = summary;
    if (ignored.length) facts.push(`not honoured: ${ignored.join(", ")}`);
  },
  raw({ field, text, ms }) {
    const className = field === "content" ? "delta" : "delta thought";
    const title = `${field}, ${ms} ms`;
    append("raw", Object.assign(document.createElement("span"), { className, title, textContent: visible(text) }));
  },
  reasoning: (event) => showText("reasoning", event),
  answer: (event) => showText("answer", event),
  call: (event) => showText("answer", event),
  retraction({ text }) {
    byId("reasoning").textContent = byId("reasoning").textContent.slice(0, -text.length);
    facts.push("the thought was never closed, so it is the answer");
  },
  finish: ({ reason }) => facts.push(`finish reason: ${reason}`),
  usage: ({ usage }) => usage && facts.push(`${usage.completion_tokens} tokens`),
  done: ({ ms }) => say([`Done in ${ms} ms`, ...facts].join(" · ")),
  error: ({ message }) => say(message, true),
};

function chatRequest() {
  const request = { model: fields.model.value, messages: [{ role: "user", content: fields.message.value }] };
  if (fields.thinking.value === "forced") request.thinking_forced_open = true;
  else if (fields.thinking.value) request.enable_thinking = fields.thinking.value === "on";
  if (fields.effort.value) request.reasoning_effort = fields.effort.value;
  if (fields.budget.value) request.thinking_token_budget = Number(fields.budget.value);
  return request;
}

async function checked(response) {
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new Error(`${response.status}: ${body.error?.message ?? body.error ?? response.statusText}`);
}

async function readEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      const event = JSON.parse(line.slice(6));
      handlers[event.type](event);
    }
  }
}

async function send() {
  running?.abort();
  const mine = (running = new AbortController());
  for (const id of OUTPUTS) byId(id).textContent = "";
  byId("state").hidden = true;
  byId("stop").disabled = false;
  facts = [];
  say("Waiting for the upstream…");
  try {
    if (!fields.model.value) await loadModels();
    const headers = { "content-type": "application/json", ...authorization() };
    const body = JSON.stringify(chatRequest());
    await readEvents(await checked(await fetch("inspect", { method: "POST", headers, body, signal: mine.signal })));
  } catch (error) {
    if (running === mine) say(mine.signal.aborted ? "Stopped." : error.message, !mine.signal.aborted);
  }
  if (running !== mine) return;
  if (document.activeElement === byId("stop")) fields.message.focus();
  byId("stop").disabled = true;
}

async function loadModels() {
  try {
    const { data } = await (await checked(await fetch("../v1/models", { headers: authorization() }))).json();
    const chosen = fields.model.value;
    fields.model.replaceChildren(...data.map(({ id }) => new Option(id, id, false, id === chosen)));
    if (!running) say("");
  } catch (error) {
    if (!running) say(`The models cannot be listed. ${error.message}`, true);
  }
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  send();
});
fields.message.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit();
});
fields.key.addEventListener("change", loadModels);
byId("stop").addEventListener("click", () => running?.abort());
loadModels();
