// The page's start, and the switch between its views.
import { address, lastAddress, setAddress } from "./address.js";
import { ask } from "./api.js";
import { captions } from "./captions.js";
import { $ } from "./dom.js";
import { startDrops } from "./files.js";
import { review } from "./review.js";
import { palette } from "./stage.js";
import { steer } from "./steer.js";
import { useScope } from "./stored.js";

const VIEWS = { steer, captions, review }; // each has start(setup), show(), and perhaps refresh()
const RETRY_MILLISECONDS = 2000;

function showView(first) {
  if (!Object.hasOwn(VIEWS, address().view)) history.replaceState(null, "", lastAddress(first));
  const { view, params } = address();
  setAddress(view, params);
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  if ($(view).hidden) scrollTo(0, 0);
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.dataset.view === view ? "page" : null;
    link.href = lastAddress(link.dataset.view);
    $(link.dataset.view).hidden = !link.ariaCurrent;
  }
  VIEWS[view].show();
}

let setup;
while (!setup) {
  setup = await ask("setup").catch((error) => {
    $("start-problem").textContent = error.message;
    return new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
  });
}
$("start-problem").textContent = "";
useScope(setup.scope);
palette.push(...setup.colours);
for (const view of Object.values(VIEWS)) view.start(setup);
startDrops(setup, steer.upload, captions.add);
const first = setup.opens_file ? "captions" : "steer";
showView(first);
addEventListener("hashchange", () => showView(first));
document.addEventListener("visibilitychange", () => document.hidden || VIEWS[address().view].refresh?.());
