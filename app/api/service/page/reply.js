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
  prefill: "The proxy began the model's turn in this state.",
};
const CURE = "so a prefilled marker goes unseen and the thought may leak. Give the server's template with --template.";
const HIDDEN = "Hidden: this proxy keeps the model's reasoning from its clients.";

const panes = Object.fromEntries(["prompt", "raw", "reasoning", "answer", "calls"].map((id) => [id, new Pane(id)]));
const visible = (text) => text.replaceAll("\n", "↵\n");
const duration = (ms) => (ms < 1000 ? `${ms} ms` : `${(ms / 1000).toFixed(1)} s`);

export function say(text, isError = false) {
  byId("status").textContent = text;
  byId("status").classList.toggle("error", isError);
}

export function introduce() {
  panes.prompt.clear("Send a message to see how its prompt ends,");
  panes.raw.clear("what the server made of the model's text,");
  panes.reasoning.clear("and what a client of the proxy gets.");
}

// Creating one clears the last. Each kind of event has a method of its name.
export class Reply {
  #notes = [];
  #calls = new Map();
  #hasPrompt = false;
  #hasTemplate = false;

  constructor() {
    for (const pane of Object.values(panes)) pane.clear();
    for (const id of ["state", "meaning", "reasoning-time", "answer-time", "calls-time"]) byId(id).textContent = "";
    byId("calls").hidden = byId("calls-title").hidden = byId("why").hidden = true;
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

  prompt({ state, source, before, prefill }) {
    if (this.#hasPrompt) {
      panes.raw.add(element("span", "", { className: "seam" }));
      return;
    }
    this.#hasPrompt = true;
    const isKnown = source !== "none";
    const problem = this.#hasTemplate ? "The template failed on this request" : "There is no template";
    byId("state").textContent = isKnown ? state : "unknown";
    byId("meaning").textContent = isKnown ? `${MEANINGS[state]} ${SOURCES[source]}` : `${problem}, ${CURE}`;
    byId("meaning").classList.toggle("warning", !isKnown);
    if (before) panes.prompt.add(visible(before));
    if (prefill) panes.prompt.add(element("mark", visible(prefill)));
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

  call({ number, name, text, ms }) {
    this.#noteFirst("calls", ms);
    if (!this.#calls.has(number)) {
      byId("calls").hidden = byId("calls-title").hidden = false;
      if (this.#calls.size) panes.calls.add("\n");
      this.#calls.set(number, element("b", ""));
      panes.calls.add(this.#calls.get(number));
    }
    if (name) this.#calls.get(number).textContent = `${name} `;
    if (text) panes.calls.add(text);
  }

  retraction({ text }) {
    const kept = panes.reasoning.box.textContent.slice(0, -text.length);
    panes.reasoning.clear("The thought was never closed, so it is the answer.");
    if (kept) panes.reasoning.add(kept);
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
