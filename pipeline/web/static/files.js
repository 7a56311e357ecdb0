// Files from the user's machine: those that are dropped or pasted, whole folders, and their upload.
import { address } from "./address.js";
import { ask } from "./api.js";

let limits;

/** Upload a file under a name, and give the photo's id, name, width and height. */
export function upload(file, name = file.name, channel = undefined) {
  if (file.size <= limits.max_upload_bytes)
    return ask(`photos?${new URLSearchParams({ name })}`, file, channel);
  const message = `${name} has over ${limits.max_upload_bytes / 1e6} MB. Save it as a smaller JPEG.`;
  return Promise.reject(new Error(message));
}

/** Each of an input's files as [file, name]. A folder's have their path in it, and are all photos. */
export function chosenIn(input) {
  const files = [...input.files].map((file) => [file, file.webkitRelativePath || file.name]);
  input.value = ""; // so that the same can be chosen again
  return input.webkitdirectory ? files.filter(([, name]) => isPhoto(name)) : files;
}

const isPhoto = (path) =>
  !/(^|\/)(\.|__MACOSX)/.test(path) &&
  limits.photo_suffixes.some((suffix) => path.toLowerCase().endsWith(suffix));

async function photosBelow(entry) {
  const name = entry.fullPath.slice(1);
  if (entry.isFile) return isPhoto(name) ? [[await new Promise(entry.file.bind(entry)), name]] : [];
  const [reader, found] = [entry.createReader(), []];
  for (let entries; (entries = await new Promise(reader.readEntries.bind(reader))).length;) {
    for (const each of entries) found.push(...(await photosBelow(each)));
  }
  return found;
}

/** One file goes to `onOne`, unless the list is on show. All others go to `onMany`, as [file, name]. */
export function startDrops(setup, onOne, onMany) {
  limits = setup;
  for (const hint of document.querySelectorAll(".limits")) {
    hint.textContent = `Each may have ${setup.max_upload_bytes / 1e6} MB and ${setup.max_upload_pixels / 1e6} megapixels.`;
  }

  async function take(event, transfer) {
    const items = [...transfer.items].filter(({ kind }) => kind === "file");
    const given = items.map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
    if (!given.length) return;
    event.preventDefault();
    const [[entry, file]] = given;
    if (given.length === 1 && !entry?.isDirectory && address().view !== "captions") return onOne(file);
    const found = given.map(([entry, file]) =>
      entry?.isDirectory ? photosBelow(entry) : [[file, file.name]],
    );
    onMany((await Promise.all(found)).flat());
  }

  addEventListener("paste", (event) => {
    // A spreadsheet's cell comes as text and as a picture.
    const isText =
      event.clipboardData.getData("text/plain") && event.target.closest("input, textarea, .editor");
    if (!isText) take(event, event.clipboardData);
  });
  for (const type of ["dragover", "dragleave", "drop"]) {
    addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", type === "dragover");
      if (type === "drop") take(event, event.dataTransfer);
    });
  }
}
