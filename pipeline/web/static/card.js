// One annotated caption, with its photo and the controls that accept and correct it.
import { pictureOf } from "./api.js";
import { levelOptions } from "./controls.js";
import { $, element, inTurn, linkRegions, refill } from "./dom.js";
import { edit, regionsOf } from "./edit.js";
import { Stage, colourOf } from "./stage.js";

export const UNCHANGED = { new_caption: "", drop: false, labels: {}, boxes: {} };

/** A correction in words, which are none if it changes nothing. */
export const describe = ({ new_caption, drop, labels, boxes }) =>
  [
    drop && "dropped",
    new_caption && `reworded as “${new_caption}”`,
    ...Object.entries(labels).map((each) => each.join(" ")),
    ...Object.keys(boxes).map((name) => `other boxes for “${name}”`),
  ]
    .filter(Boolean)
    .join(", ");

export class Card {
  root = element("article", { className: "card", tabIndex: -1 });
  #problem = element("p", { className: "problem", role: "alert" });
  #photo;
  #unsaved = 0; // changes; while there are any, the controls are ahead of the server's answers

  /** `actions` has `correct(caption, after, isLevel)`, `accept(caption, checked)`, `move` and `signals()`. */
  constructor(actions) {
    this.actions = actions;
    linkRegions(this.root);
    this.root.onkeydown = (event) => {
      const { key, target, ctrlKey, metaKey, altKey } = event;
      // A list has its own use for letters and arrows, and a button for Enter.
      if (ctrlKey || metaKey || altKey || target.matches(key === "Enter" ? "button" : "select")) return;
      const action = {
        enter: () => this.#accept(),
        e: () => this.caption.correction.drop || this.edit(),
        d: () => this.#drop(),
        arrowdown: () => actions.move(this, 1),
        arrowup: () => actions.move(this, -1),
      }[key.toLowerCase()];
      if (action) event.preventDefault();
      action?.();
    };
  }

  /** Show the caption as it is now. `page` is the answer that has its photo, if that is new too. */
  update(caption, page) {
    const hadFocus = this.root.contains(document.activeElement);
    this.caption = caption;
    if (page) this.#photo = new Map(Object.entries(page.photos)).get(caption.image_id);
    if (this.#unsaved) return;
    this.root.classList.toggle("dropped", caption.correction.drop);
    refill(this.root, [element("div", {}, picture(caption, this.#photo)), this.#details()]);
    if (hadFocus && !this.root.contains(document.activeElement)) this.focus();
  }

  focus() {
    this.root.focus({ preventScroll: true });
  }

  /** Open the dialog, as it was `left` if it is not the first time. */
  edit(left) {
    $("edit-dialog").onclose = () => this.focus();
    edit(this.caption, this.#photo, (seen, after) => inTurn(() => this.actions.correct(seen, after)), left);
  }

  /** Run an action when the earlier ones are saved, and show any refusal. Gives whether there was none. */
  #save(action) {
    this.#unsaved += 1;
    return inTurn(async () => {
      const { refusal = "" } = await action(this.caption);
      this.#problem.textContent = refusal;
      this.#unsaved -= 1;
      this.update(this.caption);
      return !refusal;
    });
  }

  /** `change` gives the new fields of the correction that the caption has by then. */
  #correct(change, isLevel) {
    return this.#save((caption) =>
      this.actions.correct(caption, { ...caption.correction, ...change(caption.correction) }, isLevel),
    );
  }

  #drop() {
    const drop = !this.caption.correction.drop;
    this.#correct(() => ({ drop }));
  }

  async #accept() {
    if (await this.#save((caption) => this.actions.accept(caption, true))) this.actions.move(this, 1);
  }

  #details() {
    const { caption } = this;
    const { correction, written, text, match, checked } = caption;
    const current = correction.new_caption || written;
    const state = correction.drop
      ? "dropped"
      : describe(correction)
        ? "corrected"
        : caption.pending && "restored";
    const isKnown = (name) => caption.phrases.some((phrase) => phrase.name === name);
    const stale = caption.text ? Object.keys(correction.boxes).filter((name) => !isKnown(name)) : [];
    const warnings = [...caption.warnings, ...stale.map((name) => `the boxes of "${name}" fit no phrase`)];
    const facts = [
      caption.image_id,
      caption.split,
      match !== null && `match ${match.toFixed(2)}`,
      ...scores(caption),
    ];
    const badge = (words, kind = "") => element("span", { className: `badge ${kind}` }, words);
    const button = (key, words, onclick) => element("button", { "data-key": key, onclick }, words);
    const levels = Object.entries(caption.levels).map(([name, level]) =>
      levelControl(name, level, this.actions.signals()[name], correction, (change) =>
        this.#correct(change, true),
      ),
    );
    return element(
      "div",
      {},
      element("p", { className: "text", dir: "auto" }, current === text ? marked(caption) : current),
      current !== written && element("p", { className: "hint" }, `The file has: ${written}`),
      element("p", { className: "hint" }, facts.filter(Boolean).join(" · ")),
      element("div", { className: "tokens", dir: "auto" }, tokens(caption)),
      element(
        "p",
        {},
        checked && badge("checked", "accepted"),
        state && badge(caption.pending ? `${state}, not yet applied` : state, "state"),
        warnings.map((each) => badge(each)),
      ),
      element(
        "div",
        { className: "row" },
        checked
          ? button("accept", "Uncheck", () => this.#save((now) => this.actions.accept(now, false)))
          : button("accept", "Accept", () => this.#accept()),
        !correction.drop &&
          button("edit", caption.phrases.length && this.#photo ? "Edit text or boxes" : "Edit text", () =>
            this.edit(),
          ),
        button("drop", correction.drop ? "Restore" : "Drop", () => this.#drop()),
        describe(correction) &&
          !correction.drop &&
          button("reset", "Remove corrections", () => this.#correct(() => UNCHANGED)),
        levels,
      ),
      this.#problem,
    );
  }
}

function picture(caption, photo) {
  if (!photo) return element("p", { className: "hint" }, "Its photo is not at hand.");
  const source = pictureOf(photo, 600);
  if (!caption.size) return element("img", { className: "plain", src: source, alt: caption.image_id });
  const stage = new Stage(element("div"));
  stage.open(source, caption.size, caption.image_id);
  stage.regions = regionsOf(caption);
  stage.render();
  return stage.root;
}

/** The text, with each phrase in the colour of its boxes. */
function marked(caption) {
  const characters = [...caption.text]; // the server counts code points
  const regions = regionsOf(caption);
  const parts = [];
  let done = 0;
  caption.phrases.forEach(({ start, end }, region) => {
    if (start < done || start === end) return;
    const properties = regions[region].boxes.length
      ? { "--colour": colourOf(region), "data-region": region }
      : { className: "unboxed", title: "This phrase has no box." };
    parts.push(
      characters.slice(done, start).join(""),
      element("mark", properties, characters.slice(start, end).join("")),
    );
    done = end;
  });
  return [...parts, characters.slice(done).join("")];
}

const scores = ({ phrases }) =>
  phrases.filter(({ score }) => score !== null).map(({ name, score }) => `${name} ${score.toFixed(3)}`);

const tokens = ({ tokens, tags, chunk_ends }) =>
  tokens.flatMap((token, place) => [
    element("span", {}, token, element("small", {}, tags[place])),
    chunk_ends.includes(place + 1) && element("b", {}, "NEXT"),
  ]);

function levelControl(name, level, levels, correction, correct) {
  if (name === "length") return element("span", { className: "hint" }, `length ${level}`);
  const corrected = Object.hasOwn(correction.labels, name) ? correction.labels[name] : "";
  const onchange = ({ target: { value } }) =>
    correct(({ labels: { [name]: _, ...others } }) => ({
      labels: value === level ? others : { ...others, [name]: value },
    }));
  const select = element(
    "select",
    { className: corrected && "corrected", disabled: correction.drop, "data-key": `level ${name}`, onchange },
    levelOptions(name, levels),
  );
  select.value = corrected || level;
  return element("label", {}, corrected ? `${name}, labelled ${level}` : name, select);
}
