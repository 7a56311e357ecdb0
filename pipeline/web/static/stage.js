// A photo with boxes, which mouse, finger and keyboard can draw, move, resize and remove.
// A region is { name, boxes }, and a box is [x1, y1, x2, y2] in whole pixels of the photo.
import { element, refill } from "./dom.js";

export const HELP =
  "Drag on the photo to draw a box; inside another, hold Shift. Drag a box or its corners. " +
  "Keys: arrows move a box, Shift with arrows resizes it, and Delete removes it.";
export const palette = [];
export const colourOf = (region) => palette[region % palette.length];

const LEAST_DRAG = 6; // pixels of the screen; anything shorter is a click
const KEY_STEP = 0.02; // of the photo's side
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const CORNERS = ["01", "21", "03", "23"]; // the places in a box of each corner's x and y
const clamp = (value, least, most) => Math.min(most, Math.max(least, value));

export class Stage {
  regions = [];
  offered = []; // regions that a click adds
  editable = false;

  /** `onChange` follows a change to the regions' boxes. `onAdd` is given a region that is drawn or clicked. */
  constructor(root, { onChange, onAdd } = {}) {
    Object.assign(this, { root, onChange, onAdd });
    root.classList.add("stage");
    root.addEventListener("pointerdown", (event) => this.#drag(event));
    // Otherwise a quick drag counts as a fling, and the browser ignores the tap that follows it.
    root.addEventListener(
      "touchmove",
      (event) => this.editable && event.cancelable && event.preventDefault(),
      { passive: false },
    );
  }

  /** Show a photo whose boxes refer to that width and height. */
  open(source, [width, height], alt) {
    this.size = [width, height];
    this.image = element("img", { src: source, alt });
    this.root.style.setProperty("--ratio", width / height);
  }

  /** A box in the middle, for someone who cannot drag one. */
  middleBox() {
    return this.fitted([0.3, 0.3, 0.7, 0.7].map((share, edge) => share * this.size[edge % 2]));
  }

  /** The box in whole pixels, on the photo, with its corners in order, and at least one pixel large. */
  fitted(box) {
    const [[x1, x2], [y1, y2]] = this.size.map((side, axis) => {
      const [low, high] = [box[axis], box[axis + 2]].map(Math.round).sort((a, b) => a - b);
      const start = clamp(low, 0, side - 1);
      return [start, clamp(high, start + 1, side)];
    });
    return [x1, y1, x2, y2];
  }

  focus(region, place) {
    this.root.querySelector(`[data-key="${region}-${place}"]`)?.focus();
  }

  render() {
    this.root.classList.toggle("editable", this.editable);
    const boxes = this.regions.flatMap(({ boxes }, region) =>
      boxes.map((_, place) => this.#box(region, place)),
    );
    refill(this.root, [this.image, ...boxes, ...this.offered.map((region) => this.#offer(region))]);
  }

  #box(region, place) {
    const { name, boxes } = this.regions[region];
    const made = element("div", { className: "box", "--colour": colourOf(region), "data-region": region });
    if (this.editable) {
      Object.assign(made, {
        tabIndex: 0,
        role: "application",
        onkeydown: (event) => this.#press(event, region, place),
      });
      made.ariaLabel = `Box of region ${region + 1} ${name ?? ""}, at ${boxes[place].join(", ")}`;
      Object.assign(made.dataset, { key: `${region}-${place}`, place });
      const corners = CORNERS.map((edges) => element("i", { className: "corner", "data-edges": edges }));
      made.append(element("span", { className: "tag" }, `${region + 1}`), ...corners);
    }
    return this.#placed(made, boxes[place]);
  }

  #offer(region) {
    const properties = {
      className: "offered",
      ariaLabel: `Add ${region.name}`,
      onclick: () => this.onAdd(region),
    };
    return this.#placed(
      element("button", properties, element("span", { className: "tag" }, region.name)),
      region.boxes[0],
    );
  }

  #placed(made, box) {
    const [x1, y1, x2, y2] = box.map((value, edge) => (100 * value) / this.size[edge % 2]);
    const zIndex = 10001 - Math.round((x2 - x1) * (y2 - y1)); // so that a small box is in reach inside a large one
    Object.assign(made.style, {
      left: `${x1}%`,
      top: `${y1}%`,
      width: `${x2 - x1}%`,
      height: `${y2 - y1}%`,
      zIndex,
    });
    return made;
  }

  /** The box, shifted as a whole, or else at one corner. */
  #shifted(box, shift, edges) {
    if (edges)
      return this.fitted(box.map((value, edge) => value + (edges.includes(edge) ? shift[edge % 2] : 0)));
    const room = shift.map((amount, axis) => clamp(amount, -box[axis], this.size[axis] - box[axis + 2]));
    return this.fitted(box.map((value, edge) => value + room[edge % 2]));
  }

  #press(event, region, place) {
    const { boxes } = this.regions[region];
    if (event.key in ARROWS) {
      const shift = ARROWS[event.key].map((sign, axis) => sign * Math.ceil(KEY_STEP * this.size[axis]));
      boxes[place] = this.#shifted(boxes[place], shift, event.shiftKey && "23");
    } else if (event.key === "Delete" || event.key === "Backspace") boxes.splice(place, 1);
    else return;
    event.preventDefault();
    this.onChange();
  }

  #drag(down) {
    if (!this.editable || down.button || !down.isPrimary) return;
    const frame = this.root.getBoundingClientRect();
    const inPixels = (x, y) => [(x * this.size[0]) / frame.width, (y * this.size[1]) / frame.height];
    const held = down.shiftKey ? null : down.target.closest(".box");
    const boxes = held && this.regions[held.dataset.region].boxes;
    const origin = inPixels(down.clientX - frame.left, down.clientY - frame.top);
    const first = held ? boxes[held.dataset.place] : [...origin, ...origin];
    const edges = held ? down.target.dataset.edges : "23";
    const shown = held ?? element("div", { className: "box", "--colour": "#fff" });
    const listening = new AbortController();
    let box = null;
    const on = (type, action) =>
      addEventListener(type, (event) => event.pointerId === down.pointerId && action(event), listening);

    on("pointermove", (event) => {
      const moved = [event.clientX - down.clientX, event.clientY - down.clientY];
      if (!box && Math.hypot(...moved) < LEAST_DRAG) return;
      this.root.setPointerCapture(down.pointerId); // which also keeps the drag from ending in a click
      box = this.#shifted(first, inPixels(...moved), edges);
      this.#placed(shown, box);
      if (!held) this.root.append(shown);
    });
    on("pointerup", () => {
      listening.abort();
      if (box && held) {
        boxes[held.dataset.place] = box;
        this.onChange();
      } else if (box) this.onAdd({ boxes: [box] });
    });
    on("pointercancel", () => {
      listening.abort();
      this.render();
    });
  }
}
