// A photo with boxes, which mouse, finger and keyboard can draw, move, resize and remove.
// A region is { name, boxes }, and a box is [x1, y1, x2, y2] in whole pixels of the photo.
import { element, refill } from "./dom.js";

export const HELP = matchMedia("(pointer: coarse)").matches
  ? "Tap “Draw”, and drag on the photo. Tap a box, and then drag it or a corner."
  : "Drag on the photo to draw a box; inside another, hold Shift. Drag a box or its corners. " +
    "Arrow keys move it, with Shift they resize it, and Delete removes it.";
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
  #selected = ""; // the key of the box that has handles, and that a finger moves
  #isDragging = false;
  #hasDragged = false; // since the pointer last went down

  /**
   * `onChange` is told what was done to a box, and whether by an arrow key. `onAdd` is given a region that is
   * drawn or clicked. A finger scrolls the page, unless `drawButton` is pressed or it is on the selected box.
   */
  constructor(root, { onChange, onAdd, drawButton } = {}) {
    Object.assign(this, { root, onChange, onAdd, drawButton });
    root.classList.add("stage");
    if (!drawButton) return;
    drawButton.onclick = () => {
      this.#setDrawing(!root.classList.contains("drawing"));
      root.scrollIntoView({ block: "nearest" });
    };
    root.addEventListener("pointerdown", (event) => this.#drag(event));
    root.addEventListener("dragstart", (event) => event.preventDefault()); // of text that Shift has selected
    root.addEventListener("click", ({ target, pointerType }) => {
      if (this.#hasDragged) return;
      const key = target.closest(".box")?.dataset.key ?? "";
      this.#select(pointerType === "touch" && key === this.#selected ? "" : key);
    });
    // Otherwise a quick drag counts as a fling, and the browser ignores the tap that follows it.
    root.addEventListener(
      "touchmove",
      (event) => this.#isDragging && event.cancelable && event.preventDefault(),
      {
        passive: false,
      },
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

  select(region, place, takesFocus) {
    this.#select(`${region}-${place}`);
    if (takesFocus) this.root.querySelector(".selected")?.focus();
  }

  render() {
    if (this.#isDragging) return; // it would take the box from under the pointer
    this.root.classList.toggle("editable", this.editable);
    const boxes = this.regions.flatMap(({ boxes }, region) =>
      boxes.map((_, place) => this.#box(region, place)),
    );
    refill(this.root, [this.image, ...boxes, ...this.offered.map((region) => this.#offer(region))]);
  }

  #select(key) {
    this.#selected = key;
    for (const box of this.root.querySelectorAll(".box"))
      box.classList.toggle("selected", box.dataset.key === key);
  }

  #setDrawing(isDrawing) {
    this.drawButton.ariaPressed = this.root.classList.toggle("drawing", isDrawing);
  }

  #box(region, place) {
    const { boxes } = this.regions[region];
    const name = this.regions[region].name || this.regions[region].guess || "";
    const made = element("div", { className: "box", "--colour": colourOf(region), "data-region": region });
    if (this.editable) {
      Object.assign(made, {
        tabIndex: 0,
        role: "application",
        onkeydown: (event) => this.#press(event, region, place),
      });
      made.ariaLabel = `Box of region ${region + 1} ${name}, at ${boxes[place].join(", ")}`;
      Object.assign(made.dataset, { key: `${region}-${place}`, place });
      made.classList.toggle("selected", made.dataset.key === this.#selected);
      const corners = CORNERS.map((edges) => element("i", { className: "corner", "data-edges": edges }));
      made.append(element("span", { className: "tag" }, `${region + 1} ${name}`), ...corners);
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
    made.classList.toggle("at-top", y1 < 8);
    made.classList.toggle("at-right", x1 > 55);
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
    this.onChange(
      `${event.key in ARROWS ? "moved" : "removed"} a box of region ${region + 1}`,
      event.key in ARROWS,
    );
  }

  #drag(down) {
    this.#hasDragged = false;
    if (!this.editable || down.button || !down.isPrimary) return;
    const frame = this.root.getBoundingClientRect();
    const inPixels = (x, y) => [(x * this.size[0]) / frame.width, (y * this.size[1]) / frame.height];
    const isDrawing = down.shiftKey || this.root.classList.contains("drawing");
    const held = isDrawing ? null : down.target.closest(".box");
    if (down.pointerType === "touch" && !isDrawing && !held?.classList.contains("selected")) return;
    const boxes = held && this.regions[held.dataset.region].boxes;
    const origin = inPixels(down.clientX - frame.left, down.clientY - frame.top);
    const first = held ? boxes[held.dataset.place] : [...origin, ...origin];
    const edges = held ? down.target.dataset.edges : "23";
    const shown = held ?? element("div", { className: "box", "--colour": "#fff" });
    const listening = new AbortController();
    listening.signal.onabort = () => (this.#isDragging = false);
    this.#isDragging = true;
    let box = null;
    const on = (type, action) =>
      addEventListener(type, (event) => event.pointerId === down.pointerId && action(event), listening);

    on("pointermove", (event) => {
      const moved = [event.clientX - down.clientX, event.clientY - down.clientY];
      if (!box && Math.hypot(...moved) < LEAST_DRAG) return;
      this.root.setPointerCapture(down.pointerId); // which keeps the drag from ending in a click on a button
      this.#hasDragged = true;
      box = this.#shifted(first, inPixels(...moved), edges);
      this.#placed(shown, box);
      if (!held) this.root.append(shown);
    });
    on("pointerup", () => {
      listening.abort();
      if (box && held) {
        boxes[held.dataset.place] = box;
        this.onChange(`moved a box of region ${Number(held.dataset.region) + 1}`);
      } else if (box) {
        this.#setDrawing(false);
        this.onAdd({ boxes: [box] });
      }
    });
    on("pointercancel", () => {
      listening.abort();
      this.render();
    });
  }
}
