// The address, which holds the view, its filter and the place in it: #review?split=val&at=12.jpg%230
import { local } from "./stored.js";

const hashOf = (view, params) => `#${view}?${new URLSearchParams(params)}`.replace(/\?$/, "");

export function address() {
  const [view, query] = location.hash.slice(1).split(/\?(.*)/s);
  return { view, params: Object.fromEntries(new URLSearchParams(query)) };
}

/** Where a view was left, in this or an earlier visit. */
export const lastAddress = (view) => local.get(`address ${view}`) ?? `#${view}`;

/** Note where a view is now, unless another is on show. Back returns to the earlier place if it `isStep`. */
export function setAddress(view, params, isStep = false) {
  const hash = hashOf(view, params);
  if (address().view !== view) return;
  local.set(`address ${view}`, hash);
  document.querySelector(`nav [data-view="${view}"]`).href = hash;
  if (hash !== location.hash) history[isStep ? "pushState" : "replaceState"](null, "", hash);
}

/** Go to a place in a view, and have it shown. */
export function goTo(view, params) {
  const hash = params ? hashOf(view, params) : lastAddress(view);
  if (hash === location.hash) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = hash;
}
