// The steered caption. Once a person has edited or kept it, it is theirs, and the model's stands below it.
import { ask } from "./api.js";
import { withPhoto } from "./chooser.js";
import { $, complain, element, inTurn, note, tell } from "./dom.js";
import { Editor, withDoubts } from "./editor.js";
import { colourOf } from "./stage.js";
import { local } from "./stored.js";

const PERSONS = {
  edited: "edited, and kept under Captions",
  accepted: "kept under Captions",
  replaced: "kept under Captions",
};

export class Result {
  #photo;
  #answer = {};
  #own = {}; // `typed` is the text that is not saved, `seen` the one that it replaces, and `id` its row's
  #kept = null; // that row, if its text is a person's
  #isRefused = false;

  constructor(undo) {
    this.undo = undo;
    this.editor = new Editor($("caption"), $("counts"), {
      onInput: () => {
        this.#type(this.editor.text);
        this.#describe();
      },
      onEnter: () => inTurn(() => this.#keep()),
      onEscape: () => {
        this.#type(undefined);
        this.#render();
      },
      others: () => [this.#answer.caption, ...(this.#answer.others ?? [])].filter(Boolean),
    });
    $("caption").ariaLabel = "Caption";
    $("keep").onclick = () => inTurn(() => this.#keep());
    $("another").onclick = () => this.editor.another();
    $("use").onclick = () => {
      this.#type(this.#answer.caption);
      this.#render();
      $("keep").focus();
      inTurn(() => this.#keep());
    };
    $("result").addEventListener("focusout", ({ relatedTarget }) => {
      if ($("result").contains(relatedTarget)) return;
      inTurn(() => this.#own.typed && !this.#isRefused && this.#keep());
    });
    $("copy-caption").onclick = () => copy(this.editor.text, $("caption"));
    $("copy-command").onclick = () => copy(this.#answer.command, $("command"));
  }

  /** Go on with another photo, and whatever a person has written for it. */
  open(photo) {
    return inTurn(async () => {
      const own = local.get(`caption ${photo.id}`) ?? {};
      const isListed = own.id || photo.id.startsWith("listed:");
      const { captions = [] } = isListed
        ? await ask(`captions?${new URLSearchParams({ text: own.image ?? photo.name })}`)
        : {};
      const row = captions.find((each) => each.id === own.id || each.photo === photo.id);
      [this.#photo, this.#own, this.#kept] = [photo, own, PERSONS[row?.state] ? row : null];
      this.#isRefused = false;
      tell("steer", "");
      this.show({});
    });
  }

  /** Show that a newer caption is on its way. */
  wait() {
    $("result").dataset.waiting = true;
    $("notes").replaceChildren();
    this.#describe();
  }

  /** Show the server's answer. `retry` is offered if there was none. */
  show(answer, retry) {
    const { notes = [], unseen = [], command = "" } = (this.#answer = answer);
    const unnamed = unseen.map((noun) => ({
      problem: `no ${noun} is seen, so it has no name.`,
      remedy: "Include it to insist.",
    }));
    $("result").dataset.waiting = false;
    $("notes").replaceChildren(...[...notes, ...unnamed].map(note));
    if (retry) $("notes").lastChild.append(element("button", { onclick: retry }, "Try again"));
    for (const control of $("panel").querySelectorAll("[data-about]")) {
      control.classList.toggle(
        "unmet",
        notes.some(({ about }) => about === control.dataset.about),
      );
    }
    $("command").textContent = command;
    $("command-line").hidden = !command;
    this.#render();
  }

  /** The person's text, if there is one. */
  get #text() {
    return this.#own.typed ?? this.#kept?.caption;
  }

  #type(text) {
    const before = this.#kept?.caption ?? this.#answer.caption ?? "";
    const isNew = text !== undefined && text !== before;
    this.#own = {
      ...this.#own,
      typed: isNew ? text : undefined,
      seen: isNew ? (this.#own.seen ?? before) : undefined,
    };
    local.set(`caption ${this.#photo.id}`, this.#own);
  }

  #render() {
    const isModels = (this.#text ?? this.#answer.caption) === this.#answer.caption;
    this.editor.show(isModels ? this.#coloured() : [this.#text]);
    this.#describe();
  }

  #describe() {
    const { caption, produced = {}, match = null } = this.#answer;
    const [isOwn, isTyped] = [this.#text !== undefined, this.#own.typed !== undefined];
    const isModels = !isOwn || this.#text === caption;
    const isWaiting = $("result").dataset.waiting === "true";
    $("suggestion").hidden = isModels || !caption;
    $("suggestion").children[1].replaceChildren(...(isModels ? [] : this.#coloured()));
    $("suggestion").ariaBusy = $("use").disabled = isWaiting;
    $("caption").ariaBusy = isWaiting && !isOwn;
    $("caption").classList.toggle("typed", isTyped);
    $("own").textContent = isTyped ? "not saved" : (PERSONS[this.#kept?.state] ?? "");
    const { length, ...levels } = produced;
    const facts = [
      ...Object.entries(levels).map((each) => each.join(" ")),
      match !== null && `match ${match.toFixed(2)}`,
    ];
    $("produced").textContent = isModels ? ["", ...facts.filter(Boolean)].join(" · ") : "";
    $("keep").disabled = $("copy-caption").disabled = isOwn ? !this.#text : isWaiting || !caption;
    $("another").disabled = isWaiting || !this.#answer.others?.length;
  }

  /** The model's caption, in which each phrase that names its region has that region's colour. */
  #coloured() {
    const { pieces = [], doubtful = [] } = this.#answer;
    return pieces.flatMap(({ text, phrase }, region) => {
      if (!phrase) return withDoubts(text, doubtful);
      const start = text.lastIndexOf(phrase);
      const properties = {
        title: `Region ${region + 1}`,
        "--colour": colourOf(region),
        "data-region": region,
      };
      const mark = element("mark", properties, withDoubts(phrase, doubtful));
      return [...withDoubts(text.slice(0, start), doubtful), mark, text.slice(start + phrase.length)];
    });
  }

  async #keep() {
    const [{ id: photo }, text] = [this.#photo, this.#text ?? this.#answer.caption];
    if ($("keep").disabled) return;
    try {
      const { id, image } = await withPhoto(photo, () => ask("captions/add", { photo }));
      const seen = this.#own.seen ?? text;
      const { row, refusal, said, undo } = await ask("captions/edit", { id, seen, caption: text });
      const typed = refusal ? (this.#text ?? text) : this.#own.typed;
      [this.#own, this.#kept] = [{ id, image }, PERSONS[row.state] ? row : null];
      this.#type(typed === text && !refusal ? undefined : typed);
      this.#isRefused = Boolean(refusal);
      this.#render();
      this.undo.add({ said, undo, photo });
      complain("steer", refusal && `${refusal}\n“Keep” replaces that by your text.`);
    } catch (error) {
      complain("steer", `Not saved. ${error.message}`);
    }
  }
}

/** Copy text. A page that is not on loopback has no clipboard, so the text is then selected instead. */
async function copy(text, holder) {
  try {
    await navigator.clipboard.writeText(text);
    tell("steer", "Copied.");
  } catch {
    getSelection().selectAllChildren(holder);
    tell("steer", "It is selected. Copy it from there.");
  }
}
