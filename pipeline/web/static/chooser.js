// The ways to choose a photo: dropping, pasting, a file dialog, the bundled photos and the corpus's.
import { ask, pictureOf } from "./api.js";
import { $, debounced, element } from "./dom.js";

const PHOTOS_A_PAGE = 24;

/** `onPhoto` is given the chosen photo's id, name, width, height and any credit. */
export function startChooser(setup, onPhoto) {
  const megabytes = setup.max_upload_bytes / 1e6;
  $("limits").textContent =
    `or drop or paste one, of up to ${megabytes} MB and ${setup.max_upload_pixels / 1e6} megapixels`;

  async function open(path, file, credit) {
    try {
      if (file?.size > setup.max_upload_bytes) {
        throw new Error(`${file.name} has over ${megabytes} MB. Save it as a smaller JPEG.`);
      }
      const photo = await ask(path, file, "photo");
      $("photo-problem").textContent = "";
      if (photo) onPhoto({ ...photo, credit });
    } catch (error) {
      $("photo-problem").textContent = error.message;
    }
  }

  function upload(files) {
    if (!files.length) return;
    location.hash = "steer";
    if (files.length === 1) open(`photos?${new URLSearchParams({ name: files[0].name })}`, files[0]);
    else
      $("photo-problem").textContent = "Give one photo at a time. For many, use `capsteer caption FOLDER`.";
  }

  function thumbnail({ id, name, credit }) {
    const onclick = () => {
      $("corpus-dialog").close();
      open(`photo?${new URLSearchParams({ id })}`, undefined, credit);
    };
    return element(
      "button",
      { className: "thumbnail", title: name, onclick },
      element("img", { src: pictureOf(id, 240), alt: name }),
    );
  }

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

  $("bundled").replaceChildren(...setup.bundled.map(thumbnail));
  $("choose").onclick = () => $("file").click();
  $("file").onchange = () => {
    upload([...$("file").files]);
    $("file").value = ""; // so that the same file can be chosen again
  };
  $("from-corpus").onclick = () => {
    $("corpus-dialog").showModal();
    $("corpus-count").textContent = "Reading the corpus…";
    listCorpus(0);
  };
  $("corpus-close").onclick = () => $("corpus-dialog").close();
  $("corpus-text").oninput = debounced(() => listCorpus(0));

  addEventListener("paste", (event) => $("steer").hidden || upload([...event.clipboardData.files]));
  for (const type of ["dragover", "dragleave", "drop"]) {
    addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", type === "dragover");
      if (type === "drop") upload([...event.dataTransfer.files]);
    });
  }
}
