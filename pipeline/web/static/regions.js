// The regions that steer a caption: their boxes on the photo, and their list.
import { PAGE, abandon, ask, pictureOf } from "./api.js";
import { $, element, problem, refill } from "./dom.js";
import { HELP, Stage, colourOf } from "./stage.js";

const JOINED = " + "; // between the names of regions that have been joined

export class Regions {
  #areAutomatic = false; // whether the model has chosen those that are shown
  #detected = [];
  #photo;
  #model;

  /** `onChange` follows whatever the user does to the regions. */
  constructor(onChange) {
    this.onChange = onChange;
    this.stage = new Stage($("stage"), {
      onChange: () => this.#changed(),
      onAdd: (region) => this.#add(region),
    });
    $("add-box").onclick = () => this.#add({ boxes: [this.stage.middleBox()] }, true);
    $("clear").onclick = () => this.#change((regions) => regions.splice(0));
    $("detect").onclick = () => {
      $("detect").ariaPressed = $("detect").ariaPressed !== "true";
      this.#detect();
    };
    $("find").onsubmit = async (event) => {
      event.preventDefault();
      if (!$("name").value.trim()) return $("name").focus();
      const [found] = await this.#ask($("name").value);
      if (!found) return;
      $("name").value = "";
      this.#add(found);
    };
  }

  /** The user's regions as a request has them. For a model that takes none they stay, but are left out. */
  get asked() {
    if (this.#areAutomatic || this.#model.lacks.regions) return [];
    const isOneName = (name) => name && !name.includes(JOINED);
    return this.stage.regions.map(({ boxes, name }) =>
      this.#model.takes_words && isOneName(name) ? { boxes, name } : boxes,
    );
  }

  /** Go on with this photo, if any, and this model. */
  use(photo, model) {
    if (photo !== this.#photo)
      this.stage.open(pictureOf(photo.id, 1600), [photo.width, photo.height], photo.name);
    if (photo !== this.#photo || this.#areAutomatic) this.stage.regions = [];
    this.#photo = photo;
    this.#model = model;
    this.stage.editable = Boolean(photo) && !model.lacks.regions;
    $("region-controls").disabled = !this.stage.editable;
    $("region-help").textContent = model.lacks.regions ?? (photo ? HELP : "Choose a photo first.");
    if (photo) this.#detect();
  }

  /** Show the regions that a model has chosen by itself. Once the user changes them, they are the user's. */
  showAutomatic(boxes) {
    if (this.asked.length || !this.stage.editable || !(boxes.length || this.#areAutomatic)) return;
    this.#areAutomatic = true;
    this.stage.regions = boxes.map((own) => this.#fitted({ name: "the model's choice", boxes: own }));
    this.#render();
  }

  #fitted({ name, boxes }) {
    return { name, boxes: boxes.map((box) => this.stage.fitted(box)) };
  }

  async #ask(name) {
    const photo = this.#photo;
    const request = { photo: photo.id, model: this.#model.id, name, page: PAGE };
    $("region-notes").replaceChildren();
    try {
      const answer = await ask("regions", request, `regions ${name}`);
      if (!answer || photo !== this.#photo) return [];
      $("region-notes").replaceChildren(
        ...answer.notes.map((note) => problem(`${note.problem} ${note.remedy}`)),
      );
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
    this.#change((regions) => regions.push(this.#fitted(region)));
    if (takesFocus) this.stage.focus(this.stage.regions.length - 1, 0);
  }

  #change(action) {
    action(this.stage.regions);
    this.#changed();
  }

  #changed() {
    this.#areAutomatic = false;
    this.stage.regions = this.stage.regions.filter(({ boxes }) => boxes.length);
    this.#render();
    this.onChange();
  }

  #render() {
    const taken = new Set(this.stage.regions.flatMap(({ boxes }) => boxes.map(String)));
    this.stage.offered = this.#detected.filter(({ boxes }) => !taken.has(String(boxes[0])));
    this.stage.render();
    refill(
      $("regions"),
      this.stage.regions.map((region, place) => this.#row(region, place)),
    );
  }

  #row({ name, boxes }, place) {
    const last = this.stage.regions.length - 1;
    // After the action, the focus goes to the same button in the row `next`, so that it can be pressed again.
    const button = (text, label, enabled, next, action) => {
      const onclick = () => {
        this.#change(action);
        const row = $("regions").children[Math.min(next, this.stage.regions.length - 1)];
        (
          row?.querySelector(`[value="${text}"]:enabled`) ??
          row?.querySelector(":enabled") ??
          $("add-box")
        ).focus();
      };
      const ariaLabel = label.replace("#", place + 1);
      return element(
        "button",
        { value: text, ariaLabel, title: ariaLabel, disabled: !enabled, onclick },
        text,
      );
    };
    const moveTo = (other) => (regions) => regions.splice(other, 0, ...regions.splice(place, 1));
    const join = (regions) => {
      const names = [regions[place - 1].name, name].filter(Boolean).join(JOINED);
      regions.splice(place - 1, 2, { name: names, boxes: [...regions[place - 1].boxes, ...boxes] });
    };
    const split = (regions) => regions.splice(place, 1, ...boxes.map((box) => ({ boxes: [box] })));
    return element(
      "li",
      { "--colour": colourOf(place), "data-region": place },
      element("b", {}, `${place + 1}`),
      element("span", {}, name || (boxes.length > 1 ? `${boxes.length} boxes` : "a box")),
      boxes.length > 1 && button("Split", "Split region # into its boxes", true, place, split),
      button("Join", "Join region # to the one before", place > 0, place - 1, join),
      button("↑", "Move region # earlier", place > 0, place - 1, moveTo(place - 1)),
      button("↓", "Move region # later", place < last, place + 1, moveTo(place + 1)),
      button("×", "Remove region #", true, place, (regions) => regions.splice(place, 1)),
    );
  }
}
