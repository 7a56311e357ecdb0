// The Steer view: one photo, its controls, and the request that follows them. Each photo keeps its own.
import { address, goTo } from "./address.js";
import { PAGE, abandon, ask } from "./api.js";
import { captions } from "./captions.js";
import { choose, creditOf, noteLatest, startChooser, withPhoto } from "./chooser.js";
import { Controls } from "./controls.js";
import { $, complain, debounced, linkRegions, reporting } from "./dom.js";
import { chosenIn } from "./files.js";
import { Regions } from "./regions.js";
import { Result } from "./result.js";
import { local } from "./stored.js";
import { Undo } from "./undo.js";
import { showVariations } from "./variations.js";

let photo, controls, regions, result, undo;
let variedFor = ""; // the request whose variations are shown
const updateSoon = debounced(update, 400);
const upload = (file) => reporting("steer", () => choose(file)).then((worked) => worked || showProblem());
const stateOf = (id) => local.get(`photo ${id}`) ?? {};

export const steer = { start, show, upload };

function start(setup) {
  undo = new Undo("steer", takeBack);
  controls = new Controls($("steer-controls"), setup.models, () => {
    regions.useModel(controls.model);
    changed();
  });
  regions = new Regions((said, isArrow) => {
    const continues = isArrow && undo.last?.said === said && undo.last.photo === photo.id;
    const before = continues ? undo.last.regions : (stateOf(photo.id).regions ?? []);
    undo.add({ said, photo: photo.id, regions: before }, continues);
    changed();
  });
  result = new Result(undo);
  regions.useModel(controls.model);
  $("vary").oninput = changed;
  $("choose").onclick = () => $("file").click();
  $("file").onchange = () => {
    const files = chosenIn($("file"));
    if (files.length === 1) upload(files[0][0]);
    else if (files.length) captions.add(files);
  };
  linkRegions($("steer"));
  startChooser(setup);
}

/** Bring the view's failure into sight, if another view is on show. */
function showProblem() {
  const message = $("steer-problem").textContent;
  if (!$("steer").hidden) return;
  addEventListener("hashchange", () => complain("steer", message), { once: true });
  goTo("steer");
}

function show() {
  const { photo: id } = address().params;
  return reporting("steer", () => id && open(id));
}

async function open(id) {
  const found = await withPhoto(id, () => ask(`photo?${new URLSearchParams({ id })}`, undefined, "photo"));
  if (!found) return;
  const state = stateOf(id);
  photo = found;
  noteLatest(photo);
  $("empty").hidden = true;
  $("stage").hidden = $("result").hidden = false;
  const about = [photo.name, `${photo.width} × ${photo.height}`, creditOf(id)];
  $("photo-name").textContent = about.filter(Boolean).join(" · ");
  controls.values = state.controls ?? controls.values;
  $("vary").checked = state.vary ?? $("vary").checked;
  regions.open(photo, controls.model, state.regions ?? []);
  await result.open(photo);
  remember();
  update();
}

function remember() {
  local.set(`photo ${photo.id}`, {
    controls: controls.values,
    vary: $("vary").checked,
    regions: regions.own,
  });
}

async function takeBack(step) {
  if (step.undo) await ask("captions/undo", { undo: step.undo });
  else local.set(`photo ${step.photo}`, { ...stateOf(step.photo), regions: step.regions });
  if (step.photo === photo?.id) await open(step.photo);
  else goTo("steer", { photo: step.photo });
}

function changed() {
  if (!photo) return;
  remember();
  abandon("caption");
  complain("steer", "");
  result.wait();
  updateSoon();
}

async function update() {
  const { id } = photo;
  const question = (path, body) => withPhoto(id, () => ask(path, body, "caption"));
  result.wait();
  try {
    const request = { ...controls.request, photo: id, regions: regions.asked, page: PAGE };
    const {
      words,
      levels: { tense, ...levels },
      ...shared
    } = request;
    const { lacks, signals } = controls.model;
    $("vary").disabled = Boolean(lacks.length && lacks.tense);
    const varied = $("vary").checked && !$("vary").disabled && { ...shared, levels, candidates: 0 };
    if (JSON.stringify(varied) !== variedFor) {
      variedFor = "";
      $("variations").hidden = true;
    }
    const answer = await question("caption", request);
    if (!answer || id !== photo.id) return;
    result.show(answer);
    regions.showAnswer(answer.pieces.filter(({ boxes }) => boxes.length));
    const table = varied && !variedFor && (await question("variations", varied));
    if (!table) return;
    variedFor = JSON.stringify(varied);
    showVariations(table, signals, (length, tense) => {
      controls.values = { ...controls.values, words: length ?? controls.values.words, "level tense": tense };
      changed();
    });
  } catch (error) {
    result.show({ notes: [{ problem: error.message, remedy: "" }] }, update);
  }
}
