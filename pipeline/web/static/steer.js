// The Steer view: its controls, and the caption that follows them.
import { PAGE, abandon, ask } from "./api.js";
import { startChooser } from "./chooser.js";
import { $, debounced, element, linkRegions, options, problem, sentence } from "./dom.js";
import { Regions } from "./regions.js";
import { colourOf } from "./stage.js";

let models, photo, regions;
let shown = {}; // the last answer
let variedFor = ""; // the request whose variations are shown

const model = () => models.find(({ id }) => id === $("model").value);
const selects = () => [...$("signals").querySelectorAll("select")];
const selectOf = (signal) => selects().find(({ name }) => name === signal);
const numberIn = (id) => ($(id).value === "" ? null : Number($(id).value));
const updateSoon = debounced(update);

export function startSteer(setup) {
  models = setup.models;
  regions = new Regions(changed);
  for (const { id, label, problem } of models) {
    $("model").add(
      element("option", { value: id, disabled: Boolean(problem) }, problem ? `${label}: ${problem}` : label),
    );
  }
  $("controls").onsubmit = (event) => event.preventDefault();
  $("controls").oninput = ({ target }) => {
    if (target.id === "model") showControls();
    // A number of words and a length level ask for the same thing, so the later one wins.
    if (target.name === "length") $("fewest").value = $("most").value = "";
    if (["fewest", "most"].includes(target.id)) selectOf("length").value = "";
    changed();
  };
  $("copy-caption").onclick = () => copy(shown.caption, $("caption"));
  $("copy-command").onclick = () => copy(shown.command, $("command"));
  linkRegions($("steer"));
  showControls();
  startChooser(setup, (chosen) => {
    photo = chosen;
    $("empty").hidden = true;
    $("stage").hidden = false;
    $("photo-name").textContent = [photo.name, `${photo.width} × ${photo.height}`, photo.credit]
      .filter(Boolean)
      .join(" · ");
    show({});
    regions.use(photo, model());
    update();
  });
}

/** Give the model's signals their controls, and keep the levels that it has too. */
function showControls() {
  const { signals, lacks, max_words, terms } = model();
  const chosen = new Map(selects().map(({ name, value }) => [name, value]));
  const labels = Object.entries({ length: [], tense: [], ...signals }).map(([name, levels]) => {
    const select = element(
      "select",
      { name, disabled: !levels.length, "aria-describedby": "lacks" },
      new Option("any", ""),
      options(levels),
    );
    select.value = levels.includes(chosen.get(name)) ? chosen.get(name) : "";
    return element("label", { "data-about": name }, element("span", { className: "signal" }, name), select);
  });
  $("signals").replaceChildren(...labels);
  $("lacks").textContent = [lacks.length, lacks.tense].filter(Boolean).join(" ");
  $("vary").disabled = Boolean(lacks.length && lacks.tense);
  $("terms").hidden = !terms;
  $("terms").lastChild.textContent = `It was trained on ${terms}`;
  $("most").placeholder = max_words;
  regions.use(photo, model());
}

function changed() {
  if (!photo) return;
  abandon("caption");
  setBusy(true);
  updateSoon();
}

function setBusy(isBusy) {
  $("caption").ariaBusy = isBusy;
  $("copied").textContent = "";
  $("copy-caption").disabled = isBusy || !shown.caption;
  $("copy-command").disabled = isBusy || !shown.command;
}

async function update() {
  setBusy(true);
  const levels = Object.fromEntries(
    selects()
      .filter(({ value }) => value)
      .map(({ name, value }) => [name, value]),
  );
  const request = {
    photo: photo.id,
    model: model().id,
    levels,
    regions: regions.asked,
    strict: $("strict").checked,
    page: PAGE,
  };
  const { length, tense, ...otherLevels } = levels;
  const varied = $("vary").checked && !$("vary").disabled && { ...request, levels: otherLevels, candidates: 0 };
  if (JSON.stringify(varied) !== variedFor) {
    variedFor = "";
    $("variations").hidden = true;
  }
  if (!$("controls").checkValidity()) {
    return show({
      notes: [{ about: "size", problem: "A size is a whole number from 1.", remedy: "Correct it." }],
    });
  }
  const [fewest, most] = [numberIn("fewest"), numberIn("most")];
  const size = { words: most === null ? fewest : [fewest ?? 1, most], max_chars: numberIn("max-chars") };
  try {
    const answer = await ask("caption", { ...request, ...size }, "caption");
    if (!answer) return;
    show(answer);
    regions.showAutomatic(answer.pieces.map(({ boxes }) => boxes).filter((boxes) => boxes.length));
    if (varied && !variedFor) showVariations(await ask("variations", varied, "caption"), varied);
  } catch (error) {
    show({ notes: [{ problem: error.message, remedy: "" }] });
  }
}

const noteOf = (note) => problem(`${sentence(note.problem)} ${note.remedy}`);

function show(answer) {
  const { pieces = [], notes = [], produced = {}, command = "" } = (shown = answer);
  const parts = pieces.map(({ text, boxes }, region) => {
    if (!boxes.length) return text;
    const words = text.replace(/^[\s,;:]+/, "");
    const mark = element(
      "mark",
      { tabIndex: 0, title: `Region ${region + 1}`, "--colour": colourOf(region), "data-region": region },
      words,
    );
    return [text.slice(0, text.length - words.length), words && mark];
  });
  $("caption").replaceChildren(...parts.flat());
  $("notes").replaceChildren(...notes.map(noteOf));
  for (const control of $("panel").querySelectorAll("[data-about]")) {
    control.classList.toggle(
      "unmet",
      notes.some(({ about }) => about === control.dataset.about),
    );
  }
  const levels = Object.entries(produced).map(([name, level]) => `${name} ${level}`);
  const { match = null, doubtful = [] } = answer;
  const checks = [
    match !== null && `match ${match.toFixed(2)}`,
    doubtful.length && `doubtful: ${doubtful.join("; ")}`,
  ].filter(Boolean);
  $("produced").textContent = answer.caption
    ? [...levels, `${[...answer.caption].length} characters`, ...checks].join(" · ")
    : "";
  $("command").textContent = command;
  $("command-line").hidden = !command;
  setBusy(false);
}

function showVariations(answer, request) {
  if (!answer) return;
  const { length: lengths = [undefined], tense: tenses = [undefined] } = model().signals;
  const cell = (length, tense) => {
    const { caption, notes } = answer.captions.find(
      ({ asked }) => asked.length === length && asked.tense === tense,
    );
    const onclick = () => {
      $("fewest").value = $("most").value = $("max-chars").value = "";
      selectOf("length").value = length ?? "";
      selectOf("tense").value = tense ?? "";
      changed();
    };
    return element(
      "td",
      {},
      element(
        "button",
        { onclick },
        caption,
        notes.map((note) => element("small", {}, sentence(note.problem))),
      ),
    );
  };
  const table = () =>
    element(
      "table",
      {},
      element(
        "tr",
        {},
        element("th", {}, "Words"),
        tenses.map((tense) => element("th", { scope: "col" }, tense)),
      ),
      lengths.map((length) =>
        element(
          "tr",
          {},
          element("th", { scope: "row" }, length),
          tenses.map((tense) => cell(length, tense)),
        ),
      ),
    );
  $("variations").replaceChildren(...(answer.captions.length ? [table()] : answer.notes.map(noteOf)));
  $("variations").hidden = false;
  if (document.activeElement === $("vary")) $("variations").scrollIntoView({ block: "nearest" });
  variedFor = JSON.stringify(request);
}

/** Copy text. A page that is not on loopback has no clipboard, so the text is then selected instead. */
async function copy(text, holder) {
  try {
    await navigator.clipboard.writeText(text);
    $("copied").textContent = "Copied.";
  } catch {
    $("command-line").open ||= holder === $("command");
    getSelection().selectAllChildren(holder);
    holder.scrollIntoView({ block: "nearest" });
    $("copied").textContent = "It is selected. Copy it from there.";
  }
}
