// The dialog that corrects a caption's text and its phrases' boxes.
import { pictureOf } from "./api.js";
import { regionsOf } from "./card.js";
import { $, element, linkRegions } from "./dom.js";
import { HELP, Stage, colourOf } from "./stage.js";

const chosen = () => Number($("edit-phrases").querySelector(":checked").value);
const stage = new Stage($("edit-stage"), {
  onChange: () => stage.render(),
  onAdd: ({ boxes }) => add(boxes[0]),
});

function add(box) {
  const count = stage.regions[chosen()].boxes.push(box);
  stage.render();
  stage.focus(chosen(), count - 1);
}

$("edit-help").textContent = `A new box belongs to the chosen phrase. ${HELP}`;
$("edit-add").onclick = () => add(stage.middleBox());
$("edit-none").onclick = () => {
  stage.regions[chosen()].boxes = [];
  stage.render();
};
$("edit-text").onkeydown = (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault(); // a caption is one line
  $("edit").requestSubmit();
};
$("edit-cancel").onclick = () => $("edit-dialog").close();
$("edit-stage").addEventListener("focusin", ({ target }) => {
  $("edit-phrases").querySelectorAll("input")[target.dataset.region].checked = true;
});
linkRegions($("edit"));

/** Open the dialog. `save` is given the new correction, and returns the reason if that was refused. */
export function edit(caption, photo, save) {
  const { correction, written } = caption;
  const hasBoxes = Boolean(photo && caption.size && caption.phrases.length);
  const before = regionsOf(caption);
  $("edit-text").value = correction.new_caption || written;
  $("edit-problem").textContent = "";
  $("edit-stage").hidden = $("edit-boxes").hidden = !hasBoxes;
  stage.regions = regionsOf(caption);
  if (hasBoxes) {
    stage.editable = true;
    stage.open(pictureOf(photo, 1200), caption.size, caption.image_id);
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
    const moved = stage.regions.filter(({ boxes }, region) => String(boxes) !== String(before[region].boxes));
    const boxes = {
      ...correction.boxes,
      ...Object.fromEntries(moved.map(({ name, boxes }) => [name, boxes])),
    };
    const refusal = text
      ? await save({ ...correction, new_caption: text === written ? "" : text, boxes })
      : "Write a caption, or drop it.";
    $("edit-problem").textContent = refusal;
    if (!refusal) $("edit-dialog").close();
  };
  $("edit-dialog").showModal();
}
