// One annotated caption, with its photo and the controls that correct it.
import { pictureOf } from "./api.js";
import { element, options } from "./dom.js";
import { Stage, colourOf } from "./stage.js";

const UNCHANGED = { new_caption: "", drop: false, labels: {}, boxes: {} };
const isCorrected = ({ new_caption, drop, labels, boxes }) =>
  Boolean(new_caption || drop || Object.keys({ ...labels, ...boxes }).length);

/** A caption's phrases as regions, with the corrected boxes where there are any. */
export const regionsOf = ({ phrases, correction }) =>
  phrases.map(({ name, boxes }) => ({
    name,
    boxes: [...(Object.hasOwn(correction.boxes, name) ? correction.boxes[name] : boxes)],
  }));

/** The two halves of a card. `correct` is given a function from the correction to its new fields. */
export function cardParts(caption, photo, signals, correct, edit) {
  const { correction, written, text } = caption;
  const current = correction.new_caption || written;
  const state = correction.drop
    ? "dropped"
    : isCorrected(correction)
      ? "corrected"
      : caption.pending && "restored";
  const isKnown = (name) => caption.phrases.some((phrase) => phrase.name === name);
  const stale = caption.text ? Object.keys(correction.boxes).filter((name) => !isKnown(name)) : [];
  const warnings = [...caption.warnings, ...stale.map((name) => `the boxes of "${name}" fit no phrase`)];
  const badge = (words, kind = "") => element("span", { className: `badge ${kind}` }, words);
  const button = (key, words, onclick) => element("button", { "data-key": key, onclick }, words);
  const drop = () => correct(() => ({ new_caption: "", drop: !correction.drop }));
  const details = element(
    "div",
    {},
    element("p", { className: "text", dir: "auto" }, current === text ? marked(caption) : current),
    current !== written && element("p", { className: "hint" }, `The file has: ${written}`),
    element(
      "p",
      { className: "hint" },
      [caption.image_id, caption.split, ...scores(caption)].filter(Boolean).join(" · "),
    ),
    element("div", { className: "tokens", dir: "auto" }, tokens(caption)),
    element(
      "p",
      {},
      state && badge(caption.pending ? `${state}, not yet applied` : state, "state"),
      warnings.map((each) => badge(each)),
    ),
    element(
      "div",
      { className: "row" },
      Object.entries(caption.levels).map(([name, level]) =>
        levelControl(name, level, signals[name], correction, correct),
      ),
      !correction.drop &&
        button("edit", caption.phrases.length && photo ? "Edit text or boxes" : "Edit text", edit),
      button("drop", correction.drop ? "Restore" : "Drop", drop),
      isCorrected(correction) &&
        !correction.drop &&
        button("reset", "Remove corrections", () => correct(() => UNCHANGED)),
    ),
  );
  return [element("div", {}, picture(caption, photo)), details];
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
      ? { tabIndex: 0, "--colour": colourOf(region), "data-region": region }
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
  if (name === "length")
    return element(
      "label",
      {},
      name,
      element("select", { disabled: true, title: "The length is counted." }, options([level])),
    );
  const corrected = Object.hasOwn(correction.labels, name) ? correction.labels[name] : "";
  const onchange = ({ target: { value } }) =>
    correct(({ labels: { [name]: _, ...others } }) => ({
      labels: value === level ? others : { ...others, [name]: value },
    }));
  const select = element(
    "select",
    { className: corrected && "corrected", disabled: correction.drop, "data-key": `level ${name}`, onchange },
    options(levels),
  );
  select.value = corrected || level;
  return element("label", {}, corrected ? `${name}, labelled ${level}` : name, select);
}
