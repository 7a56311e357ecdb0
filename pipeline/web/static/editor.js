// A caption that is edited where it stands, with its doubtful phrases marked and its other candidates at hand.
import { counted, element } from "./dom.js";

const tidy = (text) => text.trim().split(/\s+/).join(" ");

/** The text in parts, with each of the phrases marked as doubtful. */
export function withDoubts(text, phrases) {
  if (!phrases.length) return [text];
  const escaped = phrases.map((phrase) => phrase.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const pattern = new RegExp(`(?<![\\p{L}\\d])(${escaped.join("|")})(?![\\p{L}\\d])`, "iu");
  const mark = (part) =>
    element("mark", { className: "doubtful", title: "The photo may not show this." }, part);
  return text.split(pattern).map((part, place) => (place % 2 ? mark(part) : part));
}

export class Editor {
  #candidates = []; // those being gone through, from the text that stood here before

  /** `onInput` follows any change by the user, `onEnter` and `onEscape` those keys. `others` gives texts. */
  constructor(root, counts, { onInput, onEnter, onEscape, others }) {
    Object.assign(this, { root, counts, onInput, others });
    Object.assign(root, {
      contentEditable: "plaintext-only",
      role: "textbox",
      dir: "auto",
      enterKeyHint: "done",
    });
    root.classList.add("editor");
    root.oninput = () => {
      this.#candidates = [];
      this.#count();
      onInput();
    };
    // A phone's keyboard says only here that Enter was pressed.
    root.onbeforeinput = (event) => {
      if (!["insertParagraph", "insertLineBreak"].includes(event.inputType)) return;
      event.preventDefault();
      onEnter();
    };
    root.onkeydown = (event) => {
      if (event.isComposing || event.altKey || event.shiftKey) return;
      if (event.key === "Escape" && root.classList.contains("typed")) onEscape();
      else if (event.key === "ArrowDown" && this.#isAtEnd()) this.another();
      else return;
      event.preventDefault();
    };
  }

  get text() {
    return tidy(this.root.innerText);
  }

  /** Show these texts and marks. If they say what stands here, someone who is typing is left alone. */
  show(parts) {
    const text = tidy(parts.map((part) => part.textContent ?? part).join(""));
    const hasFocus = document.activeElement === this.root;
    if (text !== tidy(this.root.textContent)) this.#candidates = [];
    else if (hasFocus && !this.#isAtEnd()) return;
    this.#put(parts);
  }

  focus() {
    this.root.focus({ preventScroll: true });
    getSelection().collapse(this.root, this.root.childNodes.length);
  }

  /** Show the next candidate. After the last comes the text that stood here, so none is lost. */
  async another() {
    const text = this.text;
    if (this.#candidates.length < 2) {
      const others = await this.others();
      if (text !== this.text) return;
      this.#candidates = [...new Set([text, ...others])];
    }
    const place = (this.#candidates.indexOf(text) + 1) % this.#candidates.length;
    this.#put([this.#candidates[place]]);
    this.onInput();
    this.#count(`candidate ${place + 1} of ${this.#candidates.length}`);
  }

  #put(parts) {
    this.root.replaceChildren(...parts.filter(Boolean));
    if (document.activeElement === this.root) this.focus();
    this.#count();
  }

  #count(note) {
    const text = tidy(this.root.textContent);
    const sizes = text
      ? [counted(text.split(" ").length, "word"), counted([...text].length, "character")]
      : [];
    this.counts.textContent = [...sizes, note].filter(Boolean).join(" · ");
  }

  #isAtEnd() {
    const [selection, rest] = [getSelection(), new Range()];
    if (!selection.isCollapsed || !this.root.contains(selection.focusNode)) return false;
    rest.selectNodeContents(this.root);
    rest.setStart(selection.focusNode, selection.focusOffset);
    return !rest.toString().trim();
  }
}
