// What is said beside a control that has no effect, and why it has none.
import { byId, valueOf } from "./pane.js";

// The request's fields that each control sets.
const FIELDS = {
  thinking: ["enable_thinking", "thinking_forced_open"],
  effort: ["reasoning_effort"],
  budget: ["thinking_token_budget"],
};
const IGNORED = "Ignored for this model.";
const BY_ALIAS = "Overruled by this alias.";
const BY_BUDGET = "Overruled by the budget of 0.";
const WHILE_OFF = "No effect while thinking is off.";

// What the reply to the form's present settings has shown: the fields without effect, and the prompt's state.
let outcome = {};

export const hint = (id, text) => (byId(`${id}-hint`).textContent = text);

export function noteOutcome(event) {
  outcome = { ...outcome, ...event };
  for (const control of Object.keys(FIELDS)) hint(control, valueOf(control) && reasonFor(control));
}

export function forgetOutcome() {
  outcome = {};
  noteOutcome({});
}

const isAmong = (names = [], control) => FIELDS[control].some((field) => names.includes(field));
const isIgnored = (control) => isAmong(outcome.ignored, control);
const isHeeded = (control) => !isIgnored(control) && !isAmong(outcome.overruled, control);

function reasonFor(control) {
  if (isAmong(outcome.overruled, control)) return BY_ALIAS;
  const isOff = valueOf("thinking") === "off";
  if (byId("budget").valueAsNumber === 0 && !isAmong(outcome.overruled, "budget")) {
    // That budget is the switch then, so thinking is off exactly if it is heeded.
    const agrees = control === "budget" || (control === "thinking" && isOff);
    if (!agrees) return BY_BUDGET;
    return isIgnored("budget") ? IGNORED : "";
  }
  const doesNotThink = (isOff && isHeeded("thinking")) || outcome.state === "closed";
  if (control !== "thinking" && doesNotThink) return WHILE_OFF;
  // An effort is not passed on beside "off", even to a model that thinks all the same.
  const isDropped = control === "effort" && isOff && isIgnored("thinking");
  return isIgnored(control) || isDropped ? IGNORED : "";
}
