// A view's steps that can be taken back. Each tab has its own, and they outlast a reload.
import { $, complain, element, sentence, tell } from "./dom.js";
import { session } from "./stored.js";

const KEPT_STEPS = 200;

export class Undo {
  #isBusy = false;

  /** A step is { said, ... }. `takeBack` is given one, and throws if it fails. */
  constructor(view, takeBack) {
    Object.assign(this, { view, takeBack, steps: session.get(`undo ${view}`) ?? [] });
    $(`${view}-undo`).onclick = () => this.run();
    addEventListener("keydown", (event) => {
      const isTyping = event.target.matches("input, textarea, .typed, dialog *");
      if ($(view).hidden || isTyping || event.key !== "z" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      this.run();
    });
    this.#changed();
  }

  get last() {
    return this.steps.at(-1);
  }

  /** Note a step, in place of the last one if it `continues` that. One with nothing to say is none. */
  add(step, continues = false) {
    if (continues) this.steps.pop();
    if (step.said) this.steps.push(step);
    if (step.said || continues) tell(this.view, step.said && `${sentence(step.said)}.`);
    this.#changed();
  }

  /** A step that fails stays the next one, so that Undo never takes back another in its place. */
  async run() {
    const step = this.last;
    if (!step || this.#isBusy) return;
    const forget = () => {
      this.steps = this.steps.filter((each) => each !== step);
      this.#changed();
      complain(this.view, "");
    };
    this.#isBusy = true;
    try {
      await this.takeBack(step);
      forget();
      tell(this.view, `Undone: ${step.said}.`);
    } catch (error) {
      const skip = element("button", { onclick: forget }, "Skip this step");
      complain(this.view, `Not undone: ${step.said}. ${error.message} `, skip);
    }
    this.#isBusy = false;
  }

  #changed() {
    this.steps = this.steps.slice(-KEPT_STEPS);
    session.set(`undo ${this.view}`, this.steps);
    const title = this.last ? `Undo: ${this.last.said}` : "";
    Object.assign($(`${this.view}-undo`), { disabled: !this.last, title });
  }
}
