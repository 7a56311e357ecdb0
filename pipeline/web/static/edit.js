// The dialog that corrects a caption's text and its phrases' boxes. What is in it outlasts a reload.
import { pictureOf } from "./api.js";
import { $, element, linkRegions } from "./dom.js";
import { HELP, Stage, colourOf } from "./stage.js";
import { session } from "./stored.js";

let opened; // the caption as it was when the dialog opened

const chosen = () => Number($("edit-phrases").querySelector(":checked").value);
const remember = () => session.set("editing", { opened, text: $("edit-text").value, regions: stage.regions });
const stage = new Stage($("edit-stage"), {
  onChange: changed,
  onAdd: ({ boxes }) => add(boxes[0]),
  drawButton: $("edit-draw"),
});

/** A caption's phrases as regions, with the corrected boxes where there are any. */
export const regionsOf = ({ phrases, correction }) =>
  phrases.map(({ name, boxes }) => ({
    name,
    boxes: [...(Object.hasOwn(correction.boxes, name) ? correction.boxes[name] : boxes)],
  }));

function changed() {
  stage.render();
  remember();
}

function add(box) {
  const count = stage.regions[chosen()].boxes.push(box);
  changed();
  stage.select(chosen(), count - 1, true);
}

function close() {
  session.set("editing", null);
  $("edit-dialog").close();
}

$("edit-help").textContent = `A new box belongs to the chosen phrase. ${HELP}`;
$("edit-add").onclick = () => add(stage.middleBox());
$("edit-none").onclick = () => {
  stage.regions[chosen()].boxes = [];
  changed();
};
$("edit-text").oninput = remember;
$("edit-text").onkeydown = (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault(); // a caption is one line
  $("edit").requestSubmit();
};
$("edit-cancel").onclick = $("edit-dialog").oncancel = close;
$("edit-stage").addEventListener("focusin", ({ target }) => {
  $("edit-phrases").querySelectorAll("input")[target.dataset.region].checked = true;
});
linkRegions($("edit"));

/** Open the dialog again as it was left, if its card is among these. */
export function resumeEditing(cards) {
  const left = session.get("editing");
  const card = cards.get(left?.opened.caption_id);
  if (card && card.caption.written === left.opened.written) card.edit(left);
}

/** Open the dialog. `save` is given the caption as it was seen and its new correction, and gives the answer. */
export function edit(caption, photo, save, left) {
  opened = left?.opened ?? caption;
  const { correction, written, size } = opened;
  const hasBoxes = Boolean(photo && size && opened.phrases.length);
  const [before, firstText] = [regionsOf(opened), correction.new_caption || written];
  let seen = opened;
  $("edit-text").value = left?.text ?? firstText;
  $("edit-problem").textContent = "";
  $("edit-save").textContent = "Save";
  $("edit-stage").hidden = $("edit-boxes").hidden = !hasBoxes;
  stage.regions = left?.regions ?? regionsOf(opened);
  if (hasBoxes) {
    stage.editable = true;
    stage.open(pictureOf(photo, 1200), size, opened.image_id);
    stage.render();
    const choice = ({ name }, region) =>
      element(
        "label",
        { className: "check" },
        element("input", { type: "radio", name: "phrase", value: region, checked: !region }),
        element("mark", { "--colour": colourOf(region), "data-region": region }, `${region + 1}. ${name}`),
      );
    $("edit-phrases").replaceChildren(...before.map(choice));
  }
  $("edit").onsubmit = async (event) => {
    event.preventDefault();
    const text = $("edit-text").value.trim();
    if (!text) return ($("edit-problem").textContent = "Write a caption, or drop it.");
    const moved = stage.regions.filter(({ boxes }, region) => String(boxes) !== String(before[region].boxes));
    const boxes = {
      ...seen.correction.boxes,
      ...Object.fromEntries(moved.map(({ name, boxes }) => [name, boxes])),
    };
    const reworded = text === firstText ? {} : { new_caption: text === written ? "" : text };
    const { caption: now = seen, refusal } = await save(seen, { ...seen.correction, ...reworded, boxes });
    if (!refusal) return close();
    const isConflict = JSON.stringify(now.correction) !== JSON.stringify(seen.correction);
    seen = now;
    $("edit-save").textContent = isConflict ? "Save mine instead" : "Save";
    $("edit-problem").textContent = isConflict
      ? `This caption has been corrected elsewhere. It now reads: ${now.correction.new_caption || written}\n“Cancel” keeps that.`
      : refusal;
  };
  $("edit-dialog").showModal();
  $("edit-text").selectionStart = $("edit-text").value.length;
}
