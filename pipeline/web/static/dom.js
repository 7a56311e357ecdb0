// Making elements. Text only ever becomes text nodes, so no caption or file name is read as HTML.

export const $ = (id) => document.getElementById(id);

/** An element with these properties. Those named data-* and aria-* become attributes, and --* styles. */
export function element(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("--")) made.style.setProperty(name, value);
    else if (name.includes("-")) made.setAttribute(name, value);
    else made[name] = value;
  }
  made.append(...children.flat().filter(Boolean));
  return made;
}

export const options = (values) => values.map((value) => new Option(value, value));
export const problem = (text) => element("p", { className: "problem" }, text);
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Replace an element's children. The focus moves to the new child that has the old one's data-key. */
export function refill(parent, children) {
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...children);
  if (key) parent.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

/** A function that calls `action` once it has not been called itself for a moment. */
export function debounced(action, milliseconds = 250) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, milliseconds);
  };
}

/** Light all of a container's elements that share a data-region, while one is pointed at or has the focus. */
export function linkRegions(container) {
  const light = (target) => {
    const region = target?.closest("[data-region]")?.dataset.region;
    for (const each of container.querySelectorAll("[data-region]")) {
      each.classList.toggle("lit", each.dataset.region === region);
    }
  };
  for (const type of ["pointerover", "focusin"])
    container.addEventListener(type, (event) => light(event.target));
  container.addEventListener("focusout", () => light(null));
  container.addEventListener("mouseleave", () => light(null));
}
