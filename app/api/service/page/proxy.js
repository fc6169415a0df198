// Requests to the proxy, with the visitor's key. Each failure is a Failure, whose message is fit to show.
import { valueOf } from "./pane.js";

// The browser gets to draw after this many events, however many have arrived at once.
const EVENTS_AT_A_TIME = 500;

class Failure extends Error {
  constructor(message, status = 0) {
    super(status ? `${status}: ${message}` : message);
    this.status = status;
  }
}

export const key = () => valueOf("key").trim();

async function request(address, options = {}) {
  if (/[^ -~]/.test(key())) throw new Failure("An API key can hold only ASCII characters.");
  const headers = { ...options.headers, ...(key() && { authorization: `Bearer ${key()}` }) };
  const response = await fetch(address, { ...options, headers }).catch(() => {
    throw new Failure("The proxy cannot be reached. Is it still running?");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new Failure(error?.message ?? error ?? response.statusText, response.status);
}

export async function get(address) {
  return (await request(address)).json();
}

// Sends a chat request, and gives `take` each event of the reply.
export async function inspect(chat, signal, take) {
  const headers = { "content-type": "application/json" };
  const response = await request("inspect", { method: "POST", headers, body: JSON.stringify(chat), signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  let count = 0;
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Failure("The connection to the proxy broke before the reply was complete.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (++count % EVENTS_AT_A_TIME === 0) await new Promise((resume) => setTimeout(resume));
      signal.throwIfAborted();
      const event = JSON.parse(line.slice(6));
      if (event.type === "error") throw new Failure(event.message, event.status);
      take(event);
      if (event.type === "done") return;
    }
  }
}
