// The page's start, and the switch between its two views.
import { ask } from "./api.js";
import { $ } from "./dom.js";
import { showReview } from "./review.js";
import { palette } from "./stage.js";
import { startSteer } from "./steer.js";

function showView() {
  const view = location.hash === "#review" ? "review" : "steer";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
    $(link.hash.slice(1)).hidden = !link.ariaCurrent;
  }
  scrollTo(0, 0);
  if (view === "review") showReview();
}

try {
  const setup = await ask("setup");
  palette.push(...setup.colours);
  startSteer(setup);
} catch (error) {
  $("photo-problem").textContent = error.message;
}
showView();
addEventListener("hashchange", showView);
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && !$("review").hidden && !$("edit-dialog").open) showReview();
});
