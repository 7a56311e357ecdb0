// The controls that steer a caption: the model, the size, the levels and the words.
import { $, element, fillForm, formValues } from "./dom.js";

export const TENSES = {
  none: "a dog on a beach",
  be: "a dog is running",
  ing: "a dog running",
  verb: "a dog runs",
  ed: "a dog covered in sand",
};
export const LEVEL = "level "; // how the name of a signal's field starts
const all = []; // the forms that have these controls

/** The options for a signal's levels. A tense is shown by example. */
export const levelOptions = (signal, levels) =>
  levels.map(
    (level) => new Option(signal === "tense" && TENSES[level] ? `${level}: ${TENSES[level]}` : level, level),
  );

/** The chosen levels by signal, from the values of their fields. */
export const levelsIn = (values) =>
  Object.fromEntries(
    Object.entries(values).flatMap(([name, level]) => (level ? [[name.slice(LEVEL.length), level]] : [])),
  );

/** Offer these models in all forms. */
export const offerModels = (models) => all.forEach((controls) => controls.offer(models));

const phrasesIn = (text = "") => text.split(/[,;]/).flatMap((part) => part.trim() || []);

export class Controls {
  #models;

  /** `onChange` follows whatever the user does to the form. */
  constructor(form, models, onChange) {
    this.form = form;
    form.append($("controls").content.cloneNode(true));
    form.onsubmit = (event) => event.preventDefault();
    form.oninput = ({ target }) => {
      if (target.name === "model") this.values = { ...this.values };
      onChange();
    };
    this.offer(models);
    all.push(this);
  }

  get model() {
    return this.#models.find(({ id }) => id === this.form.elements.model.value);
  }

  /** What the fields hold, as it was typed. */
  get values() {
    return formValues(this.form);
  }

  set values(values) {
    fillForm(this.form, values);
    const { signals, lacks, terms } = this.model;
    const { length, ...others } = signals; // the words say the length
    const field = ([name, levels]) =>
      element(
        "label",
        { className: "grow", "data-about": name },
        element("span", { className: "signal" }, name),
        element(
          "select",
          { name: LEVEL + name, disabled: !levels.length },
          new Option("any", ""),
          levelOptions(name, levels),
        ),
      );
    this.form
      .querySelector(".signals")
      .replaceChildren(...Object.entries({ tense: [], ...others }).map(field));
    this.form.querySelector(".lacks").textContent = lacks.tense ?? "";
    this.form.querySelector(".terms").hidden = !terms;
    this.form.querySelector(".terms p").textContent = `It was trained on ${terms}`;
    fillForm(this.form, values);
  }

  /** The fields of a request. What is mistyped throws its rule. */
  get request() {
    const mistyped = this.form.querySelector(":invalid");
    if (mistyped) throw new Error(mistyped.dataset.rule);
    const { model, words, max_chars, include, avoid, prefix, call, quick, ...levels } = this.values;
    const [fewest, most] = words.match(/\d+/g)?.map(Number) ?? [null];
    const upTo = words.includes("+") ? this.model.max_words : most;
    return {
      model,
      words: upTo ? [fewest, upTo] : fewest,
      max_chars: max_chars ? Number(max_chars) : null,
      levels: levelsIn(levels),
      include: phrasesIn(include),
      avoid: phrasesIn(avoid),
      prefix,
      call: Object.fromEntries(phrasesIn(call).map((pair) => pair.split("="))),
      candidates: quick ? 0 : null,
      strict: true,
    };
  }

  offer(models) {
    const values = this.values;
    this.#models = models;
    const option = ({ id, label, problem }) =>
      element("option", { value: id, disabled: Boolean(problem) }, problem ? `${label}: ${problem}` : label);
    this.form.elements.model.replaceChildren(...models.map(option));
    this.values = values;
  }
}
