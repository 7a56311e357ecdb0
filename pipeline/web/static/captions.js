// The Captions view: the list of photos, adding to it, and find and replace.
import { goTo } from "./address.js";
import { PAGE, ask } from "./api.js";
import { $, complain, counted, debounced, formValues, inTurn, reporting, tell } from "./dom.js";
import { chosenIn, upload } from "./files.js";
import { ITEMS_A_PAGE, Queue } from "./queue.js";
import { Row } from "./row.js";
import { Undo } from "./undo.js";
import { Work, showProgress } from "./work.js";

const SHOWN_FAILURES = 5;
const waiting = []; // the files that are still to be added, as [file, name]
let queue, undo, work;

export const captions = { start, show, refresh, add };

function start(setup) {
  const list = { move: (...each) => queue.move(...each), done, remove, others };
  queue = new Queue("captions", {
    search,
    keyOf: ({ id }) => id,
    make: (row) => new Row(row, list),
  });
  undo = new Undo("captions", (step) =>
    inTurn(async () => {
      await ask("captions/undo", { undo: step.undo });
      await reporting("captions", () => Promise.all([queue.show(step.place), work.refresh()]));
    }),
  );
  work = new Work(setup, () => (queue.isInUse ? ($("new-drafts").hidden = false) : queue.load()));
  $("new-drafts").onclick = (event) => queue.restart(!event.detail);
  for (const [button, input] of [
    ["add-files", "files"],
    ["add-folder", "folder"],
  ]) {
    $(button).onclick = () => $(input).click();
    $(input).onchange = () => add(chosenIn($(input)));
  }
  $("adding").lastChild.onclick = () => waiting.splice(0);
  addEventListener("beforeunload", (event) => waiting.length && event.preventDefault());
  $("remove-all").onclick = () => remove(null);
  $("replace").oninput = debounced(countReplacements);
  $("replace").onsubmit = (event) => {
    event.preventDefault();
    change("captions/replace", formValues($("replace"))).then(countReplacements);
  };
}

function search(filter, after) {
  $("new-drafts").hidden = true;
  return ask(
    `captions?${new URLSearchParams({ ...filter, after, limit: ITEMS_A_PAGE })}`,
    undefined,
    "captions",
  );
}

function show() {
  return reporting("captions", () => Promise.all([queue.show(), work.refresh()]));
}

function refresh() {
  return reporting("captions", () => inTurn(() => Promise.all([queue.load(), work.refresh()])));
}

/** Note a step that the server has made, at the row of that id if any. */
function done({ said, count, undo: token }, id = "") {
  if (token) undo.add({ said, undo: token, place: queue.place(id) });
  else if (said && !count) tell("captions", "Nothing has changed.");
  work.refresh().catch(() => {}); // the counts follow with the next step
}

function change(path, body, id) {
  return reporting("captions", () =>
    inTurn(async () => {
      done(await ask(path, body), id);
      await queue.load();
    }),
  );
}

const remove = (id) => change("captions/remove", { id }, id ?? "");

/** A row's other candidates. If its file has none, they are written now, under the list's controls. */
async function others(row) {
  if (row.others.length) return row.others;
  await reporting("captions", async () => {
    const request = { ...work.controls.request, photo: row.photo, candidates: null, page: PAGE };
    const answer = await ask("caption", request, "caption");
    if (answer && !answer.caption) throw new Error(`${answer.notes[0].problem} ${answer.notes[0].remedy}`);
    if (answer) row.others = [answer.caption, ...answer.others];
  });
  return row.others;
}

async function countReplacements() {
  const body = { ...formValues($("replace")), dry_run: true };
  const answer = body.find.trim() && (await ask("captions/replace", body, "count").catch(() => null));
  $("replace-all").textContent = answer ? `Replace in ${counted(answer.count, "caption")}` : "Replace";
}

/** Add files, each as [file, name]. One that fails holds up no other. */
async function add(files) {
  if ($("captions").hidden) goTo("captions", {});
  if (!files.length) return complain("adding", "There is no photo in that.");
  waiting.push(...files.sort(([, one], [, other]) => one.localeCompare(other)));
  if (!$("adding").hidden) return;
  const failures = [];
  let added = 0;
  complain("adding", "");
  while (waiting.length) {
    const tried = added + failures.length;
    showProgress("adding", { running: true, doing: "Adding", done: tried, total: tried + waiting.length });
    try {
      const { id } = await upload(...waiting.shift());
      await ask("captions/add", { photo: id });
      added += 1;
    } catch (error) {
      failures.push(error.message);
    }
  }
  showProgress("adding", { running: false });
  await refresh();
  tell("captions", `Added ${counted(added, "photo")}.`);
  const heading = `${counted(failures.length, "file")} could not be added:`;
  if (failures.length)
    complain("adding", [heading, ...new Set(failures)].slice(0, SHOWN_FAILURES + 1).join("\n"));
  if (!queue.hasFocus) $("batch-start").focus();
}
