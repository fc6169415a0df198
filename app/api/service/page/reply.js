// Shows one reply, event by event. The events are made in inspector.py.
import { Pane, byId, element } from "./pane.js";

const MEANINGS = {
  open: "A start marker is prefilled, so the output begins as reasoning.",
  closed: "The thought is closed, so the output begins as the answer.",
  undecided: "Nothing is prefilled, so the model decides.",
};
const SOURCES = {
  upstream: "Rendered by the upstream.",
  local: "Rendered by the proxy.",
  prefill: "The proxy wrote the underlined part.",
};
// Where nobody could render the prompt.
const GUESSES = {
  probe: "so this was learned from a short reply of the model's.",
  traffic: "so this was learned from an earlier reply.",
  none: "so a prefilled marker goes unseen and the thought may leak.",
};
const CURE = "Give the server's template with --template.";
const CONTINUED = "The proxy closed the thought, and asked for the rest.";
const HIDDEN = "Hidden: this proxy keeps the model's reasoning from its clients.";

const panes = Object.fromEntries(["prompt", "raw", "reasoning", "answer", "calls"].map((id) => [id, new Pane(id)]));
const visible = (text) => text.replaceAll("\n", "↵\n");
const without = (text, end) => text.slice(0, text.length - end.length);
const duration = (ms) => (ms < 1000 ? `${ms} ms` : `${(ms / 1000).toFixed(1)} s`);
const seam = (label) => {
  const line = element("span", "", { className: "seam" });
  line.dataset.label = label;
  return line;
};

export function say(text, isError = false) {
  byId("status").textContent = text;
  byId("status").classList.toggle("error", isError);
}

function clear() {
  for (const pane of Object.values(panes)) pane.clear();
  for (const id of ["facts", "state", "meaning", "source", "reading"]) byId(id).textContent = "";
  for (const id of ["reasoning", "answer", "calls"]) byId(`${id}-time`).textContent = "";
  for (const id of ["repeated", "calls", "calls-title", "why"]) byId(id).hidden = true;
}

export function introduce() {
  clear();
  say("");
  panes.prompt.clear("Send a message to see how its prompt ends,");
  panes.raw.clear("what the server made of the model's text,");
  panes.reasoning.clear("and what a client of the proxy gets.");
}

// Creating one clears the last. Each kind of event has a method of its name.
export class Reply {
  #notes = [];
  #calls = new Map();
  #readings = [];
  #hasTemplate = false;

  constructor() {
    clear();
  }

  plan({ facts, has_template, hidden }) {
    const rows = Object.entries(facts).map(([name, value]) => {
      const row = element("div", "");
      row.append(element("dt", name), element("dd", value));
      return row;
    });
    byId("facts").replaceChildren(...rows);
    this.#hasTemplate = has_template;
    if (hidden) for (const pane of [panes.raw, panes.reasoning]) pane.clear(HIDDEN);
  }

  // The ending ends with the prefill, and that with what the proxy has written.
  prompt({ state, source, ending, prefill, written }) {
    const isGuess = source in GUESSES;
    const problem = this.#hasTemplate ? "The template failed on this request" : "There is no template";
    const origin = isGuess ? `${problem}, ${GUESSES[source]} ${CURE}` : SOURCES[source];
    byId("state").textContent = source === "none" ? "unknown" : state;
    byId("meaning").textContent = source === "none" ? origin : `${MEANINGS[state]} ${origin}`;
    byId("meaning").classList.toggle("warning", isGuess);
    panes.prompt.clear("The prompt's text is not known.");
    if (ending !== prefill) panes.prompt.add(visible(without(ending, prefill)));
    if (!prefill) return;
    const mark = element("mark", visible(without(prefill, written)));
    if (written) mark.append(element("ins", visible(written)));
    panes.prompt.add(mark);
  }

  // One for each upstream request.
  reading({ source, grammar, meaning, continues }) {
    if (continues) panes.raw.add(seam(CONTINUED));
    this.#readings.push({ name: grammar ? `${source} + grammar` : source, meaning });
    const distinct = (key) => [...new Set(this.#readings.map((reading) => reading[key]))];
    byId("source").textContent = distinct("name").join(", then ");
    byId("reading").textContent = distinct("meaning").join(" Then: ");
  }

  // Where a capture has several.
  choice({ index }) {
    for (const id of ["raw", "reasoning", "answer", "calls"]) panes[id].add(seam(`Choice ${index}`));
    this.#calls.clear();
  }

  raw({ field, text, ms }) {
    const title = ms === undefined ? field : `${field}, after ${duration(ms)}`;
    panes.raw.add(element("span", visible(text), { className: `delta ${field}`, title }));
  }

  reasoning({ text, ms }) {
    this.#noteFirst("reasoning", ms);
    panes.reasoning.add(text);
  }

  answer({ text, ms }) {
    this.#noteFirst("answer", ms);
    panes.answer.add(text);
  }

  call({ number, name, text, repairs, ms }) {
    this.#noteFirst("calls", ms);
    if (!this.#calls.has(number)) {
      byId("calls").hidden = byId("calls-title").hidden = false;
      if (this.#calls.size) panes.calls.add("\n");
      this.#calls.set(number, element("b", ""));
      panes.calls.add(this.#calls.get(number));
    }
    if (name) this.#calls.get(number).textContent = `${name} `;
    if (text) panes.calls.add(text);
    if (repairs.length) panes.calls.add(element("span", `Repaired: ${repairs.join(", ")}`, { className: "flaws" }));
  }

  retraction() {
    byId("repeated").hidden = false;
  }

  finish({ reason }) {
    this.#notes.push(`finish reason: ${reason}`);
  }

  usage({ tokens }) {
    this.#notes.push(`${tokens.toLocaleString("en")} tokens`);
  }

  done({ ms, repairs }) {
    const repaired = repairs.length ? [`repairs: ${repairs.join(", ").replaceAll("_", " ")}`] : [];
    say([`Done in ${duration(ms)}`, ...this.#notes, ...repaired].join(" · "));
  }

  decisions(sentences) {
    byId("decisions").replaceChildren(...sentences.map((sentence) => element("li", sentence)));
    byId("why").hidden = !sentences.length;
  }

  #noteFirst(id, ms) {
    if (ms !== undefined) byId(`${id}-time`).textContent ||= `first after ${duration(ms)}`;
  }
}
