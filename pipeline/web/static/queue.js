// A view's filter and its page of items, which a person works through. The address holds both, and the place.
import { address, setAddress } from "./address.js";
import { $, debounced, fillForm, formValues, reporting, tell } from "./dom.js";

export const ITEMS_A_PAGE = 20;

export class Queue {
  items = new Map(); // by key; each has a `root`, `update(caption, answer)` and `focus(byKey)`
  #after = "";
  #at = ""; // the key of the item that last had the focus
  #answer = {};
  #filter; // the one that was last asked for

  /** `search(filter, after)` asks for a page, `keyOf` names a caption, and `make` gives an item for one. */
  constructor(view, { search, keyOf, make }) {
    Object.assign(this, { view, search, keyOf, make, form: $(`${view}-filter`), list: $(`${view}-items`) });
    this.form.onsubmit = (event) => event.preventDefault();
    this.form.oninput = debounced(
      () => this.#filter === JSON.stringify(formValues(this.form)) || this.#turn(""),
    );
    this.form.onkeydown = (event) => {
      if (event.key !== "Enter") return;
      event.preventDefault();
      this.restart(true);
    };
    this.list.onkeydown = ({ key, defaultPrevented }) =>
      key !== "Escape" || defaultPrevented || this.form.elements.text.focus();
    $(`${view}-previous`).onclick = (event) => this.#leaf(-1, !event.detail);
    $(`${view}-next`).onclick = $(`${view}-more`).onclick = (event) => this.#leaf(1, !event.detail, 0);
  }

  get hasFocus() {
    return this.list.contains(document.activeElement);
  }

  /** Whether someone may be about to act on an item, which should then not move. */
  get isInUse() {
    return this.hasFocus || this.list.matches(":hover") || this.list.getBoundingClientRect().top < 0;
  }

  /** What the address is for the item of that key. */
  place(at = this.#at) {
    const all = Object.entries({ ...formValues(this.form), after: this.#after, at });
    const isDefault = (name, value) => !value || value === this.form.elements[name]?.options?.[0].value;
    return Object.fromEntries(all.filter(([name, value]) => !isDefault(name, value)));
  }

  /** Show a place, which by default is the address's. */
  async show(params = address().params) {
    const { after = "", at = "", ...filter } = params;
    fillForm(this.form, filter);
    [this.#after, this.#at] = [after, at];
    setAddress(this.view, this.place());
    await this.load();
    const byKey = !matchMedia("(pointer: coarse)").matches;
    if (at) this.#focus(Math.max(0, [...this.items.keys()].indexOf(at)), byKey);
  }

  /** Show the page as the server has it now. Items that stay keep their typed text and the focus. */
  async load() {
    this.#filter = JSON.stringify(formValues(this.form));
    const answer = await this.search(formValues(this.form), this.#after);
    if (!answer) return;
    if (this.#after && !answer.captions.length) {
      this.#after = "";
      setAddress(this.view, this.place());
      return this.load();
    }
    const [focused, earlier] = [this.hasFocus && document.activeElement, this.items];
    const held = [...earlier.keys()].findIndex((key) => earlier.get(key).root.contains(focused || null));
    this.#answer = answer;
    this.items = new Map(answer.captions.map((caption) => this.#item(caption, earlier, answer)));
    for (const [key, { root }] of earlier) if (!this.items.has(key)) root.remove();
    [...this.items.values()].forEach(({ root }, place) => {
      if (this.list.children[place] !== root) this.list.insertBefore(root, this.list.children[place]);
    });
    if (focused && !this.hasFocus) {
      const next = [...earlier.keys()].slice(held).find((key) => this.items.has(key));
      if (focused.isConnected) focused.focus();
      else this.#focus(Math.max(0, [...this.items.keys()].indexOf(next)), focused.isContentEditable);
    }
    const [first, last, total] = [answer.offset + 1, answer.offset + this.items.size, answer.total].map(
      (number) => number.toLocaleString(),
    );
    $(`${this.view}-count`).textContent = answer.total ? `${first} to ${last} of ${total}` : "None to show.";
    $(`${this.view}-previous`).disabled = answer.previous === null;
    $(`${this.view}-next`).disabled = $(`${this.view}-more`).hidden = answer.next === null;
  }

  /** Go to the first item. */
  async restart(byKey) {
    if (await this.#turn("")) this.#focus(0, byKey);
  }

  /** Go from an item to the one after or before it, also on another page. */
  async move(item, step, byKey = true) {
    const place = [...this.items.values()].indexOf(item);
    if (place < 0) return;
    if (place + step >= 0 && place + step < this.items.size) return this.#focus(place + step, byKey);
    if (step > 0 && this.#answer.next === null) return tell(this.view, "That was the last one.");
    return this.#leaf(step, byKey, step > 0 ? 0 : -1);
  }

  #item(caption, earlier, answer) {
    const key = this.keyOf(caption);
    const item = earlier.get(key) ?? this.make(caption);
    if (!earlier.has(key)) {
      item.root.addEventListener("focusin", () => setAddress(this.view, this.place((this.#at = key))));
    }
    item.update(caption, answer);
    return [key, item];
  }

  #focus(place, byKey) {
    const item = [...this.items.values()].at(place);
    item?.focus(byKey);
    item?.root.scrollIntoView({ block: "nearest" });
  }

  async #leaf(step, byKey, place = 0) {
    const after = step > 0 ? this.#answer.next : this.#answer.previous;
    if (typeof after === "string" && (await this.#turn(after))) this.#focus(place, byKey);
  }

  /** Show the page that follows `after`, and say whether that worked. */
  async #turn(after) {
    const earlier = [this.#after, this.#at];
    [this.#after, this.#at] = [after, ""];
    setAddress(this.view, this.place(), true);
    if (await reporting(this.view, () => this.load())) return true;
    [this.#after, this.#at] = earlier;
    setAddress(this.view, this.place());
    return false;
  }
}
