// The Review view: a queue of annotated captions, corrections that no longer apply, and what will rerun.
import { PAGE, ask } from "./api.js";
import { Card, UNCHANGED, describe } from "./card.js";
import { LEVEL, levelOptions, levelsIn } from "./controls.js";
import {
  $,
  counted,
  debounced,
  element,
  fillForm,
  formValues,
  inTurn,
  problem,
  refill,
  reporting,
  tell,
} from "./dom.js";
import { resumeEditing } from "./edit.js";
import { ITEMS_A_PAGE, Queue } from "./queue.js";
import { Undo } from "./undo.js";

const ABOUT_BOXES = {
  "": ["", "There are no boxes, and so no confidence, until `capsteer ground` has run."],
  markup: ["The boxes are the corpus's markup.", "Markup has no confidence."],
  "model-labelled": ["The boxes are model-labelled.", ""],
};
let overview, queue, undo;

const nameOf = ({ image_id, written, occurrence }) => ({ image_id, written, occurrence });
const isSame = (one, other) => JSON.stringify(nameOf(one)) === JSON.stringify(nameOf(other));

export const review = { start, show, refresh };

function start() {
  const actions = {
    correct,
    accept,
    move: (...each) => queue.move(...each),
    signals: () => overview.signals,
  };
  queue = new Queue("review", {
    search,
    keyOf: ({ caption_id }) => caption_id,
    make: () => new Card(actions),
  });
  undo = new Undo("review", (step) => inTurn(() => takeBack(step)));
  $("apply").onclick = () =>
    reporting("review", async () => {
      await inTurn(() => {});
      showOverview(await ask("review/apply", {}));
      await queue.load();
      planSoon();
    });
}

function show() {
  return reporting("review", async () => {
    if (!showOverview(await ask("review", undefined, "review"))) return;
    await queue.show();
    resumeEditing(queue.items);
    planSoon();
  });
}

/** Show the view as the server has it now, with whatever has been changed elsewhere. */
function refresh() {
  if (!overview) return show();
  return reporting("review", async () => {
    if (!showOverview(await ask("review", undefined, "review"))) return;
    await queue.load();
    planSoon();
  });
}

async function search({ text, show, split, warning, order, match_below, score_below, ...levels }, after) {
  const filter = {
    text,
    split: split || null,
    levels: levelsIn(levels),
    warning,
    match_below: match_below ? Number(match_below) : null,
    score_below: score_below ? Number(score_below) : null,
    corrected: show === "corrected",
    checked: { checked: true, unchecked: false }[show] ?? null,
  };
  const answer = await ask("review/search", { filter, order, after, limit: ITEMS_A_PAGE }, "search");
  if (answer && answer.version !== overview.version) showOverview(await ask("review"));
  return answer;
}

/** Describe the corpus, and give the filter its fields. Returns whether there was an answer. */
function showOverview(answer) {
  if (!answer) return false;
  const earlier = overview;
  const { dataset, captions, checked, table, signals, warnings, boxes, has_matches, version } = (overview =
    answer);
  if (earlier && version !== earlier.version)
    tell("review", "The caption file has changed, and has been read again.");
  const [origin, noScore] = ABOUT_BOXES[boxes];
  $("overview").textContent =
    `${checked.toLocaleString()} of ${counted(captions, "caption")} of ${dataset} are checked. ${origin} Corrections go to ${table}.`;
  const { form } = queue;
  if (JSON.stringify([signals, warnings]) !== JSON.stringify([earlier?.signals, earlier?.warnings])) {
    const values = formValues(form);
    const withCount = ([name, count]) => new Option(`${name} (${count.toLocaleString()})`, name);
    const levelFilter = ([name, levels]) =>
      element(
        "label",
        {},
        element("span", { className: "signal" }, name),
        element(
          "select",
          { name: LEVEL + name, "data-key": name },
          new Option("any", ""),
          levelOptions(name, levels),
        ),
      );
    form.elements.warning.replaceChildren(new Option("any", ""), ...Object.entries(warnings).map(withCount));
    refill($("level-filters"), Object.entries(signals).map(levelFilter));
    fillForm(form, values);
  }
  form.elements.score_below.disabled = Boolean(noScore);
  form.elements.order.disabled = form.elements.match_below.disabled = !has_matches;
  $("no-score").textContent =
    `${has_matches ? "" : "There is no match until `capsteer audit` has run."} ${noScore}`.trim();
  $("reviewed").hidden = false;
  showStale(answer);
  return true;
}

function showStale({ stale, stale_count }) {
  const entry = (caption, place) => {
    const onclick = () =>
      reporting("review", async () => {
        const { refusal } = await inTurn(() => correct(caption, UNCHANGED));
        if (refusal) throw new Error(refusal);
      });
    const text = `${caption.image_id}, “${caption.written}”: ${describe(caption.correction)} `;
    return element("li", {}, text, element("button", { "data-key": place, onclick }, "Remove"));
  };
  $("stale").hidden = !stale_count;
  $("stale").firstChild.textContent =
    `Corrections whose captions the corpus no longer has: ${stale_count.toLocaleString()}`;
  refill($("stale").lastChild, stale.map(entry));
}

/** Send a change to a caption, and show the result. A failure is given as the answer's refusal. */
async function send(path, caption, fields) {
  try {
    const answer = await ask(path, { ...nameOf(caption), ...fields });
    for (const card of queue.items.values()) if (isSame(card.caption, caption)) card.update(answer.caption);
    return answer;
  } catch (error) {
    if (error.status === 422) refresh(); // the corpus may have changed
    return { refusal: error.message };
  } finally {
    describeSoon();
  }
}

/** Give a caption another correction. Changes to one level in a row, as by arrow keys, are one step. */
async function correct(caption, after, isLevel = false) {
  const answer = await send("review/correct", caption, { before: caption.correction, after });
  if (answer.refusal) return answer;
  const { last } = undo;
  const continues = isLevel && last?.said === answer.said && isSame(last.caption, caption);
  const [before, now] = [continues ? last.before : caption.correction, answer.caption.correction];
  const said = JSON.stringify(before) === JSON.stringify(now) ? "" : answer.said;
  undo.add(
    { said, caption: nameOf(caption), before, after: now, place: queue.place(caption.caption_id) },
    continues,
  );
  planSoon();
  return answer;
}

async function accept(caption, checked) {
  const answer = await send("review/check", caption, { checked });
  if (answer.said)
    undo.add({
      said: answer.said,
      caption: nameOf(caption),
      checked,
      place: queue.place(caption.caption_id),
    });
  return answer;
}

async function takeBack({ caption, before, after, checked, place }) {
  const { refusal } = await (before
    ? send("review/correct", caption, { before: after, after: before })
    : send("review/check", caption, { checked: !checked }));
  if (refusal) throw new Error(refusal);
  await reporting("review", () => queue.show(place));
  planSoon();
}

const describeSoon = debounced(async () => {
  const { version } = overview;
  const answer = await ask("review", undefined, "counts").catch(() => null); // the next action will say why
  if (showOverview(answer) && answer.version !== version) queue.load().catch(() => {});
}, 500);

const planSoon = debounced(async () => {
  const [summary, details] = $("rerun").children;
  summary.textContent = "Looking at what will rerun…";
  try {
    const plan = await ask(`review/plan?page=${PAGE}`, undefined, "plan");
    if (!plan) return;
    const { pending, stages, command } = plan;
    const names = stages.map(({ stage }) => stage).join(", ");
    summary.textContent = `${pending.toLocaleString()} to apply. ${names ? `Will rerun: ${names}` : "Nothing will rerun."}`;
    const reasons = stages.map(({ stage, reason }) => element("li", {}, `${stage}: ${reason}`));
    const advice = [
      "Apply the corrections here, or with ",
      element("code", {}, command),
      ". Neither trains a model.",
    ];
    details.replaceChildren(element("ul", {}, reasons), element("p", {}, advice));
  } catch (error) {
    summary.textContent = "The stages cannot be planned.";
    details.replaceChildren(problem(error.message));
  }
});
