// The server's long work on the list, which goes on when the page is closed: captioning it, and teaching a model.
import { ask } from "./api.js";
import { Controls, offerModels } from "./controls.js";
import { $, complain, counted, reporting } from "./dom.js";
import { local } from "./stored.js";

const POLL_MILLISECONDS = 1000;

/** Show how far some work has come, in the element of that id. */
export function showProgress(id, { running, doing, done, total }) {
  const [text, bar] = $(id).children;
  $(id).hidden = !running;
  if (!running) return;
  text.textContent = total ? `${doing}: ${done.toLocaleString()} of ${total.toLocaleString()}` : doing;
  if (total) bar.value = done / total;
  else bar.removeAttribute("value");
}

export class Work {
  #status;
  #timer;

  /** `onDrafts` follows when more captions have been written. */
  constructor(setup, onDrafts) {
    this.onDrafts = onDrafts;
    this.controls = new Controls($("batch-controls"), setup.models, () => this.#remember());
    this.controls.values = local.get("batch controls") ?? {};
    this.#summarise();
    $("batch-start").onclick = () => this.#caption(false);
    $("batch-again").onclick = () => this.#caption(true);
    $("batch").lastChild.onclick = () =>
      this.#post("batch", "captions/batch/stop").then(() => $("batch-start").focus());
    $("teach").onclick = () =>
      this.#post("teaching", "captions/teach").then(() => $("teaching").lastChild.focus());
    $("teaching").lastChild.onclick = () =>
      this.#post("teaching", "captions/teach/stop").then(() => $("teach").focus());
    $("use-taught").onclick = () => {
      this.controls.values = { ...this.controls.values, model: this.#status.teaching.model };
      this.#remember();
      this.#caption(true);
    };
  }

  /** Show how things stand, and go on doing so while the server works. */
  async refresh() {
    const earlier = this.#status;
    clearTimeout(this.#timer);
    try {
      const status = await ask("captions/status", undefined, "status");
      if (!status) return;
      if (earlier && status.teaching.model !== earlier.teaching.model)
        offerModels((await ask("setup")).models);
      this.#status = status;
      this.#show(status, earlier);
      if (earlier && status.batch.done && status.batch.done !== earlier.batch.done) await this.onDrafts();
    } finally {
      clearTimeout(this.#timer);
      const busy = ["batch", "teaching"].find((name) => this.#status?.[name].running);
      const poll = () => this.refresh().catch((error) => ($(`${busy}-problem`).textContent = error.message));
      if (busy) this.#timer = setTimeout(poll, POLL_MILLISECONDS);
    }
  }

  #remember() {
    local.set("batch controls", this.controls.values);
    complain("batch", "");
    this.#summarise();
  }

  #summarise() {
    const { model, ...others } = this.controls.values;
    const set = Object.values(others).filter(Boolean).length;
    $("batch-settings").firstChild.textContent = set
      ? `${model}, with ${counted(set, "control")} set`
      : `${model}: set size, tense or words`;
  }

  async #caption(again) {
    const started = await reporting("batch", () =>
      ask("captions/batch", { ...this.controls.request, again }),
    );
    if (!started) return ($("batch-settings").open = true);
    this.#status.batch = { running: true, done: 0 }; // so that even a batch that has ended by now is noticed
    await reporting("batch", () => this.refresh());
    $("batch").lastChild.focus();
  }

  #post(name, path) {
    return reporting(name, () => ask(path, {}).then(() => this.refresh()));
  }

  #show({ file, counts, batch, teaching, fewest_to_teach }, earlier) {
    const { empty, draft, replaced, edited, accepted } = counts;
    const [checked, all] = [edited + accepted, empty + draft + replaced + edited + accepted];
    const parts = [
      [checked, "accepted or edited"],
      [draft + replaced, "still to check"],
      [empty, "without a caption"],
    ];
    const said = parts.filter(([count]) => count).map(([count, text]) => `${count.toLocaleString()} ${text}`);
    $("list-counts").textContent = all
      ? `${counted(all, "photo")}: ${said.join(", ")}. The least sure come first.`
      : "";
    $("list-empty").hidden = Boolean(all);
    $("list-file").textContent = `Every change is saved at once in ${file}.`;
    $("remove-all").disabled = !all || batch.running;

    $("batch-start").textContent = empty ? `Caption ${counted(empty, "photo")}` : "Caption";
    $("batch-start").disabled = !empty || batch.running;
    $("batch-again").disabled = !draft || batch.running;
    showProgress("batch", { ...batch, doing: "Captioning" });
    const failed = batch.failed
      ? `${counted(batch.failed, "photo")} got no new caption. Each says why in the list.`
      : "";
    const isIdle = earlier?.batch.running && !batch.running && !batch.total;
    $("batch-problem").textContent =
      batch.problem || failed || (isIdle ? "No draft needs writing again with these controls." : "");

    $("teach").textContent = checked ? `Teach ${counted(checked, "caption")}` : "Teach";
    $("teach").disabled = checked < fewest_to_teach || teaching.running;
    $("teach-help").textContent =
      checked < fewest_to_teach
        ? `Accept or edit ${fewest_to_teach} captions or more, and the model can learn your style and your names.`
        : "It takes some minutes. You can go on working, or close the page.";
    showProgress("teaching", teaching);
    $("teaching-problem").textContent = teaching.problem;
    $("use-taught").textContent =
      `Caption the other ${(empty + draft).toLocaleString()} with ${teaching.model}`;
    $("use-taught").hidden = !teaching.model || teaching.running || batch.running || !(empty + draft);
  }
}
