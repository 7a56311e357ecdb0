// The table of a photo's captions at every length and tense.
import { TENSES } from "./controls.js";
import { $, element, note, sentence } from "./dom.js";

/** `onChoose` is given the length and the tense of a caption that is clicked. */
export function showVariations({ captions, notes }, signals, onChoose) {
  const { length: lengths = [undefined], tense: tenses = [undefined] } = signals;
  const cell = (length, tense) => {
    const found = captions.find(({ asked }) => asked.length === length && asked.tense === tense);
    const misses = found.notes.map(({ problem }) => element("small", {}, sentence(problem)));
    return element(
      "td",
      {},
      element("button", { onclick: () => onChoose(length, tense) }, found.caption, misses),
    );
  };
  const heading = (tense) => element("th", { scope: "col" }, tense, element("small", {}, TENSES[tense]));
  const row = (length) =>
    element(
      "tr",
      {},
      element("th", { scope: "row" }, length),
      tenses.map((tense) => cell(length, tense)),
    );
  const table = () =>
    element(
      "table",
      {},
      element("tr", {}, element("th", {}, "Words"), tenses.map(heading)),
      lengths.map(row),
    );
  $("variations").replaceChildren(...(captions.length ? [table()] : notes.map(note)));
  $("variations").hidden = false;
  if (document.activeElement === $("vary")) $("variations").scrollIntoView({ block: "nearest" });
}
