// One photo of the list, with its caption. Typed text is remembered by the browser until the server has it.
import { ask, pictureOf } from "./api.js";
import { element, inTurn } from "./dom.js";
import { Editor, withDoubts } from "./editor.js";
import { local } from "./stored.js";

const STATES = {
  empty: "no caption",
  draft: "draft",
  replaced: "words replaced",
  edited: "edited",
  accepted: "accepted",
};

export class Row {
  #row;
  #typed; // { text, seen }, while it is not saved
  #isRefused = false; // whether only the person may try again, since that replaces someone's text

  /** `list` has `move(item, step, byKey)`, `done(answer, id)`, `remove(id)` and `others(row)`. */
  constructor(row, list) {
    this.list = list;
    this.#typed = local.get(`typed ${row.id}`);
    const button = (text, title, action) =>
      element("button", { title, onclick: (event) => action(!event.detail) }, text);
    const [text, counts] = [element("div", { ariaLabel: `Caption of ${row.image}` }), element("span")];
    this.editor = new Editor(text, counts, {
      onInput: () => this.#type({ seen: this.#row.caption, ...this.#typed, text: this.editor.text }),
      onEnter: () => this.#accept(true),
      onEscape: () => this.#discard(),
      others: () => list.others(this.#row),
    });
    this.badges = element("span");
    this.problem = element("p", { className: "problem", role: "alert" });
    this.accept = button("Accept", "Accept it and go on (Enter)", (byKey) => this.#accept(byKey));
    this.discard = button("Discard", "Discard what is typed (Esc)", () => this.#discard());
    const steer = `#steer?${new URLSearchParams({ photo: row.photo })}`;
    const image = element("img", { src: pictureOf(row.photo, 600), alt: row.image, loading: "lazy" });
    image.onerror = () => (image.alt = `${row.image} cannot be shown.`);
    this.root = element(
      "article",
      { className: "card listed", tabIndex: -1 },
      element("a", { href: steer, tabIndex: -1, title: "Steer this photo" }, image),
      element(
        "div",
        {},
        text,
        element("p", { className: "hint" }, this.badges, counts),
        element("p", { className: "hint name" }, row.image),
        this.problem,
        element(
          "div",
          { className: "row" },
          this.accept,
          button("Another", "Show another candidate (↓)", () => this.editor.another()),
          element("a", { className: "button", href: steer }, "Steer"),
          button("Remove", "Take the photo out of the list", () => list.remove(row.id)),
          this.discard,
        ),
      ),
    );
    this.root.addEventListener("focusout", ({ relatedTarget }) => {
      if (!this.root.contains(relatedTarget)) inTurn(() => this.#typed && !this.#isRefused && this.#save());
    });
    this.root.onkeydown = (event) => {
      const step = { PageDown: 1, PageUp: -1 }[event.key];
      if (step) list.move(this, step);
      else if (event.key === "Enter" && event.target === this.root) this.#accept(true);
      else return;
      event.preventDefault();
    };
  }

  update(row) {
    if (row.failure !== this.#row?.failure) this.problem.textContent = row.failure;
    this.#row = row;
    this.editor.show(withDoubts(this.#typed?.text ?? row.caption, row.doubtful));
    this.#type(this.#typed);
  }

  /** By touch, the text does not get the focus, or the keyboard would cover the photo. */
  focus(byKey) {
    if (byKey) this.editor.focus();
    else this.root.focus({ preventScroll: true });
  }

  #type(typed) {
    const { id, caption, state, match, deserves_a_look } = this.#row;
    const hadTyped = Boolean(this.#typed);
    this.#typed = typed && typed.text !== caption ? typed : null;
    if (hadTyped || this.#typed) local.set(`typed ${id}`, this.#typed);
    const badge = (text, kind) => element("span", { className: `badge ${kind}` }, text);
    const score =
      !this.#typed && match !== null
        ? [badge(`match ${match.toFixed(2)}`, deserves_a_look ? "" : "sure")]
        : [];
    this.badges.replaceChildren(this.#typed ? badge("not saved", "") : badge(STATES[state], state), ...score);
    this.editor.root.classList.toggle("typed", Boolean(this.#typed));
    this.accept.textContent = this.#typed
      ? "Save"
      : ["draft", "replaced"].includes(state)
        ? "Accept"
        : "Go on";
    this.discard.hidden = !this.#typed;
  }

  #discard() {
    if (document.activeElement === this.discard) this.focus(false);
    this.#type(null);
    this.#isRefused = false;
    this.problem.textContent = "";
    this.update(this.#row);
  }

  #accept(byKey) {
    inTurn(async () => (await this.#save()) && this.list.move(this, 1, byKey));
  }

  /** Send the text, and say whether it is saved. */
  async #save() {
    const { id, caption } = this.#row;
    const { seen, text } = this.#typed ?? { seen: caption, text: caption };
    try {
      const { row, refusal, ...step } = await ask("captions/edit", { id, seen, caption: text });
      const later = this.#typed && this.#typed.text !== text && this.#typed.text;
      this.#row = row;
      this.#type(refusal || later ? { seen: row.caption, text: later || text } : null);
      this.update(row);
      this.#isRefused = Boolean(refusal);
      this.problem.textContent = refusal && `${refusal}\n“Save” keeps your text, and “Discard” the other.`;
      this.list.done(step, id);
      return !refusal;
    } catch (error) {
      this.problem.textContent = `Not saved. ${error.message}`;
      return false;
    }
  }
}
