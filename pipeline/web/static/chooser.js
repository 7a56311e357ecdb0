// The photos to steer: the latest ones, the bundled ones, and the corpus's.
// The server forgets an upload when it ends, so the browser keeps the latest files, and sends one again.
import { goTo } from "./address.js";
import { ask, pictureOf } from "./api.js";
import { $, debounced, element } from "./dom.js";
import { upload } from "./files.js";
import { local, withFiles } from "./stored.js";

const PHOTOS_A_PAGE = 24;
const LATEST_PHOTOS = 8;
let bundled;

export const creditOf = (id) => bundled.find((photo) => photo.id === id)?.credit;

/** The answer to a question about a photo, which is uploaded again if the server has lost it. */
export async function withPhoto(id, question) {
  try {
    return await question();
  } catch (error) {
    const file = error.status === 404 && (await withFiles((files) => files.get(id)));
    if (!file) throw error;
    await upload(file);
    return question();
  }
}

/** Upload a file, and go to it. */
export async function choose(file) {
  const photo = await upload(file, file.name, "photo");
  if (!photo) return;
  const copy = new File([await file.arrayBuffer()], file.name); // the original may be moved
  await withFiles((files) => files.put(copy, photo.id));
  goTo("steer", { photo: photo.id });
}

/** Put a photo among the latest. */
export function noteLatest({ id, name }) {
  const latest = local.get("latest photos") ?? [];
  if (![...latest, ...bundled].some((photo) => photo.id === id)) latest.unshift({ id, name });
  for (const old of latest.splice(LATEST_PHOTOS)) withFiles((files) => files.delete(old.id));
  local.set("latest photos", latest);
  showThumbnails(id);
}

function showThumbnails(current) {
  const photos = [...(local.get("latest photos") ?? []), ...bundled];
  const shown = new Map([...$("thumbnails").children].map((each) => [each.value, each]));
  if (String([...shown.keys()]) !== String(photos.map(({ id }) => id))) {
    $("thumbnails").replaceChildren(...photos.map((photo) => shown.get(photo.id) ?? thumbnail(photo)));
  }
  for (const each of $("thumbnails").children) each.ariaPressed = each.value === current;
}

function thumbnail({ id, name }) {
  const image = element("img", { src: pictureOf(id, 240), alt: name });
  const made = element("button", { className: "thumbnail", title: name, value: id }, image);
  made.onclick = () => goTo("steer", { photo: id });
  image.onerror = () => {
    image.onerror = null;
    const found = withPhoto(id, () => ask(`photo?${new URLSearchParams({ id })}`));
    found.then(
      () => (image.src = pictureOf(id, 241)),
      () => (made.hidden = true),
    );
  };
  return made;
}

export function startChooser(setup) {
  async function listCorpus(offset) {
    try {
      const query = new URLSearchParams({ text: $("corpus-text").value, offset, limit: PHOTOS_A_PAGE });
      const page = await ask(`photos?${query}`, undefined, "corpus");
      if (!page) return;
      if (!offset) $("corpus-photos").replaceChildren();
      $("corpus-photos").append(...page.photos.map(thumbnail));
      const absent = page.total && !page.photos.length ? " Their files are not in the data folder." : "";
      $("corpus-count").textContent = `${page.total.toLocaleString()} photos of ${setup.dataset}.${absent}`;
      $("corpus-more").hidden = offset + PHOTOS_A_PAGE >= page.total;
      $("corpus-more").onclick = () => listCorpus(offset + PHOTOS_A_PAGE);
    } catch (error) {
      $("corpus-count").textContent = error.message;
    }
  }

  bundled = setup.bundled;
  showThumbnails();
  $("from-corpus").onclick = () => {
    $("corpus-dialog").showModal();
    $("corpus-count").textContent = "Reading the corpus…";
    listCorpus(0);
  };
  $("corpus-close").onclick = () => $("corpus-dialog").close();
  $("corpus-text").oninput = debounced(() => listCorpus(0));
}
