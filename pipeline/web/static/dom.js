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

export const problem = (text) => element("p", { className: "problem" }, text);
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const note = (each) => problem(`${sentence(each.problem)} ${each.remedy}`);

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

export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

/** The values of a form's enabled fields, by name. */
export const formValues = (form) => Object.fromEntries(new FormData(form));

/** Give a form's fields those values. Any other, and a list that lacks its value, gets its default. */
export function fillForm(form, values) {
  for (const field of form.querySelectorAll("[name]")) {
    if (field.type === "checkbox") field.checked = Boolean(values[field.name]);
    else field.value = values[field.name] ?? "";
    if (field.selectedIndex < 0) field.selectedIndex = 0;
  }
}

/** Say in a view what has just been done. Its last failure no longer holds then. */
export function tell(view, text) {
  $(`${view}-said`).textContent = text;
  complain(view, "");
}

export function complain(view, ...parts) {
  $(`${view}-problem`).replaceChildren(...parts.filter(Boolean));
  if (!parts[0]) return;
  $(`${view}-said`)?.replaceChildren();
  $(`${view}-problem`).scrollIntoView({ block: "nearest" });
}

/** Run an action, and say whether it worked. A failure shows in the view until its next action. */
export async function reporting(view, action) {
  try {
    complain(view, "");
    await action();
    return true;
  } catch (error) {
    complain(view, error.message);
    return false;
  }
}

let lastInTurn = Promise.resolve();

/** Run an action after those that were given here before, since keys are faster than saves. */
export const inTurn = (action) => (lastInTurn = lastInTurn.then(action, action));
