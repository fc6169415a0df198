// A scrolling box of text that stays quick however much is added.
// Model text reaches the page only through textContent and text nodes, never as HTML.

// The browser lays out again only the last block. One ends at a line break, or anywhere if none comes.
const BLOCK = { usual: 1000, longest: 4000 };

export const byId = (id) => document.getElementById(id);
export const valueOf = (id) => byId(id).value;

export function element(tag, textContent, properties = {}) {
  return Object.assign(document.createElement(tag), { textContent }, properties);
}

export class Pane {
  #block = null;
  #size = 0;
  #follows = true;
  #top = 0;
  #frame = 0;

  constructor(id) {
    this.box = byId(id);
    this.box.addEventListener("scroll", () => this.#scrolled());
    new ResizeObserver(() => this.#follow()).observe(this.box);
  }

  // `placeholder` shows for as long as the pane is empty.
  clear(placeholder = "") {
    this.box.replaceChildren();
    this.box.dataset.placeholder = placeholder;
    this.#block = null;
    this.#follows = true;
    this.#top = 0;
  }

  // Takes a string or an element. Nothing here may measure the page, which would force a layout for each token.
  add(part) {
    const isText = typeof part === "string";
    if (!this.#block) {
      this.#block = this.box.appendChild(element("span", "", { className: "block" }));
      this.#size = 0;
    }
    if (isText && this.#block.lastChild instanceof Text) this.#block.lastChild.appendData(part);
    else this.#block.append(part);

    const text = isText ? part : part.textContent;
    this.#size += text.length;
    if (this.#size > (text.endsWith("\n") ? BLOCK.usual : BLOCK.longest)) this.#block = null;
    this.#frame ||= requestAnimationFrame(() => this.#follow());
  }

  #follow() {
    this.#frame = 0;
    if (this.#follows) this.box.scrollTop = this.box.scrollHeight;
  }

  // Only the reader scrolls up. The pane then stays put, until they come back to its end.
  #scrolled() {
    const { scrollTop, clientHeight, scrollHeight } = this.box;
    if (scrollTop + clientHeight >= scrollHeight - 4) this.#follows = true;
    else if (scrollTop < this.#top) this.#follows = false;
    this.#top = scrollTop;
  }
}
