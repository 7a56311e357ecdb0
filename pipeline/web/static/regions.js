// The regions that steer a caption: their boxes on the photo, and their list.
// A region's `name` is the user's or the detector's. `guess` is what the model calls one that has none.
import { PAGE, abandon, ask, pictureOf } from "./api.js";
import { withPhoto } from "./chooser.js";
import { $, element, note, problem, refill } from "./dom.js";
import { HELP, Stage, colourOf } from "./stage.js";

export class Regions {
  #areAutomatic = false; // whether the model has chosen those that are shown
  #detected = [];
  #photo;
  #model;

  /** `onChange` is told what the user has done to the regions, and whether by an arrow key. */
  constructor(onChange) {
    this.onChange = onChange;
    this.stage = new Stage($("stage"), {
      onChange: (said, isArrow) => this.#changed(said, isArrow),
      onAdd: (region) => this.#add(region),
      drawButton: $("draw"),
    });
    $("add-box").onclick = () => this.#add({ boxes: [this.stage.middleBox()] }, true);
    $("clear").onclick = () =>
      this.stage.regions.length && this.#change("cleared the regions", (regions) => regions.splice(0));
    $("detect").onclick = () => {
      $("detect").ariaPressed = $("detect").ariaPressed !== "true";
      this.#detect();
    };
    $("name").oninput = () => $("region-notes").replaceChildren();
    $("find").onsubmit = async (event) => {
      event.preventDefault();
      const name = $("name").value;
      if (!name.trim()) return $("name").focus();
      $("name").value = ""; // the next name may be typed while this one is looked for
      const [found] = await this.#ask(name);
      if (found) this.#add(found);
      else $("name").value ||= name;
    };
  }

  /** The user's regions. */
  get own() {
    return this.#areAutomatic ? [] : this.stage.regions.map(({ boxes, name }) => ({ boxes, name }));
  }

  /** Those as a request has them. For a model that takes none they stay, but are left out. */
  get asked() {
    const say = this.#model.takes_words;
    return this.#model.lacks.regions
      ? []
      : this.own.map(({ boxes, name }) => (name ? { boxes, name, say } : boxes));
  }

  open(photo, model, regions) {
    this.#photo = photo;
    this.#areAutomatic = false;
    this.stage.open(pictureOf(photo.id, 1600), [photo.width, photo.height], photo.name);
    this.stage.regions = regions;
    this.#model = undefined;
    this.useModel(model);
  }

  useModel(model) {
    if (model.id === this.#model?.id) return;
    if (this.#areAutomatic) this.stage.regions = [];
    this.#model = model;
    this.stage.editable = Boolean(this.#photo) && !model.lacks.regions;
    $("region-controls").disabled = !this.stage.editable;
    $("region-help").textContent = model.lacks.regions ?? (this.#photo ? HELP : "Choose a photo first.");
    if (this.#photo) this.#detect();
  }

  /** Show what a caption's pieces say of the regions. Any that the model chose are its own until changed. */
  showAnswer(pieces) {
    if (!this.stage.editable) return;
    if (!this.asked.length && (pieces.length || this.#areAutomatic)) {
      this.#areAutomatic = true;
      this.stage.regions = pieces.map(({ boxes }) => this.#fitted({ boxes }));
    }
    this.stage.regions.forEach((region, place) => {
      const piece = pieces[place];
      Object.assign(region, {
        guess: piece?.name || piece?.phrase,
        isUnnamed: Boolean(piece) && !piece.phrase,
      });
    });
    this.#render();
  }

  #fitted({ name, boxes }) {
    return { name, boxes: boxes.map((box) => this.stage.fitted(box)) };
  }

  async #ask(name) {
    const { id } = this.#photo;
    const request = { photo: id, model: this.#model.id, name, page: PAGE };
    $("region-notes").replaceChildren();
    try {
      const answer = await withPhoto(id, () => ask("regions", request, `regions ${name}`));
      if (!answer || id !== this.#photo.id) return [];
      $("region-notes").replaceChildren(...answer.notes.map(note));
      return answer.regions;
    } catch (error) {
      $("region-notes").replaceChildren(problem(error.message));
      return [];
    }
  }

  async #detect() {
    abandon("regions null");
    $("region-notes").replaceChildren();
    this.#detected = [];
    this.#render();
    if ($("detect").ariaPressed !== "true" || !this.stage.editable) return;
    this.#detected = (await this.#ask(null)).map((region) => this.#fitted(region));
    this.#render();
  }

  #add(region, takesFocus = $("stage").contains(document.activeElement)) {
    if (this.#areAutomatic) this.stage.regions = [];
    const added = this.#fitted(region);
    const known = this.stage.regions.findIndex(({ boxes }) => String(boxes) === String(added.boxes));
    // A second box in the middle is there to be moved, but a second find is the same region.
    if (known >= 0 && added.name) {
      return $("region-notes").replaceChildren(problem(`“${added.name}” is region ${known + 1} already.`));
    }
    this.#change(`added region ${this.stage.regions.length + 1}`, (regions) => regions.push(added));
    this.stage.select(this.stage.regions.length - 1, 0, takesFocus);
  }

  #change(said, action) {
    action(this.stage.regions);
    this.#changed(said);
  }

  #changed(said, isArrow) {
    this.#areAutomatic = false;
    this.stage.regions = this.stage.regions.filter(({ boxes }) => boxes.length);
    $("region-notes").replaceChildren();
    this.#render();
    this.onChange(said, isArrow);
  }

  #render() {
    const taken = new Set(this.stage.regions.flatMap(({ boxes }) => boxes.map(String)));
    this.stage.offered = this.#detected.filter(({ boxes }) => !taken.has(String(boxes[0])));
    this.stage.render();
    const typing = document.activeElement.closest("#regions li:has(input:focus)");
    const rows = this.stage.regions.map((region, place) => this.#row(region, place));
    if (!typing || rows.length !== $("regions").children.length) return refill($("regions"), rows);
    // The row in which a name is being typed stays, with its caret.
    [...$("regions").children].forEach((old, place) =>
      old === typing ? old.lastChild.replaceWith(rows[place].lastChild) : old.replaceWith(rows[place]),
    );
  }

  #row({ name, guess, isUnnamed, boxes }, place) {
    const last = this.stage.regions.length - 1;
    // After the action, the focus goes to the same button in the row `next`, so that it can be pressed again.
    const button = (text, label, said, enabled, next, action) => {
      const onclick = () => {
        this.#change(`${said} region ${place + 1}`, action);
        const row = $("regions").children[Math.min(next, this.stage.regions.length - 1)];
        (
          row?.querySelector(`[value="${text}"]:enabled`) ??
          row?.querySelector("button:enabled") ??
          $("add-box")
        ).focus();
      };
      const ariaLabel = label.replace("#", place + 1);
      const key = `${text} ${place}`;
      return element(
        "button",
        { value: text, ariaLabel, title: ariaLabel, disabled: !enabled, "data-key": key, onclick },
        text,
      );
    };
    const moveTo = (other) => (regions) => regions.splice(other, 0, ...regions.splice(place, 1));
    const join = (regions) =>
      regions.splice(place - 1, 2, { boxes: [...regions[place - 1].boxes, ...boxes] });
    const split = (regions) => regions.splice(place, 1, ...boxes.map((box) => ({ boxes: [box] })));
    const field = element("input", {
      value: name ?? "",
      placeholder: guess || "its name",
      maxLength: 200,
      ariaLabel: `Name of region ${place + 1}`,
      "data-key": `name ${place}`,
      oninput: () => {
        this.stage.regions[place].name = field.value.trim();
        this.#changed(`named region ${place + 1}`, true);
      },
    });
    const remark = this.#areAutomatic ? "The model's choice." : isUnnamed && "The caption does not name it.";
    return element(
      "li",
      { "--colour": colourOf(place), "data-region": place },
      element("b", {}, `${place + 1}`),
      field,
      boxes.length > 1 && button("Split", "Split region # into its boxes", "split", true, place, split),
      button("Join", "Join region # to the one before", "joined", place > 0, place - 1, join),
      button("↑", "Move region # earlier", "reordered", place > 0, place - 1, moveTo(place - 1)),
      button("↓", "Move region # later", "reordered", place < last, place + 1, moveTo(place + 1)),
      button("×", "Remove region #", "removed", true, place, (regions) => regions.splice(place, 1)),
      element("p", { className: "hint" }, remark),
    );
  }
}
