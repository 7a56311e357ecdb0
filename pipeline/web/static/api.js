// Asking the server, and showing what it is busy with meanwhile.
import { $ } from "./dom.js";

export const PAGE = crypto.getRandomValues(new Uint32Array(2)).join("-");
const POLL_MILLISECONDS = 400;
const NO_ANSWER = "The server does not answer. Start it again.";
const BY_A_PROXY = {
  413: "A proxy refuses a request of this size. Raise its limit to 30 MB.",
  502: NO_ANSWER,
  504: "A proxy has stopped waiting for the server. Try again, or raise its timeout.",
};
const latest = new Map(); // what aborts each channel's request
let unanswered = 0;
let isPolling = false;

export const pictureOf = (id, side) => `api/photo.jpg?${new URLSearchParams({ id, side })}`;

/** Give up a channel's request. */
export const abandon = (channel) => latest.get(channel)?.abort();

/**
 * The server's answer. A body is JSON, or a file. A refusal throws its message and `status`.
 * A newer request on the same channel takes this one's place, and this one then gives null.
 */
export async function ask(path, body, channel = Symbol()) {
  abandon(channel);
  const controller = new AbortController();
  latest.set(channel, controller);
  const init = { signal: controller.signal, method: body ? "POST" : "GET", body };
  if (body && !(body instanceof Blob)) {
    Object.assign(init, { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } });
  }
  unanswered += 1;
  showActivity();
  try {
    let response = await fetch(`api/${path}`, init);
    // The request that this one replaces has overtaken it on the way.
    if (response.status === 409) response = await fetch(`api/${path}`, init);
    if (!response.ok) {
      const refusal = await response.json().catch(() => ({}));
      const message =
        refusal.detail ?? BY_A_PROXY[response.status] ?? "The server failed. Its terminal shows why.";
      throw Object.assign(new Error(message), { status: response.status });
    }
    const answer = await response.json();
    return controller.signal.aborted ? null : answer;
  } catch (error) {
    if (controller.signal.aborted) return null;
    throw error instanceof TypeError ? new Error(NO_ANSWER) : error;
  } finally {
    if (latest.get(channel) === controller) latest.delete(channel);
    unanswered -= 1;
    if (!unanswered) $("activity").hidden = true;
  }
}

async function showActivity() {
  if (isPolling) return;
  isPolling = true;
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    if (!unanswered) break;
    const threads = await fetch("api/activity")
      .then((response) => response.json())
      .catch(() => ({}));
    const { doing = "Working", done, total } = Object.values(threads).find((each) => each.doing) ?? {};
    const [text, bar] = $("activity").children;
    text.textContent = total ? `${doing}: ${done.toLocaleString()} of ${total.toLocaleString()}` : doing;
    if (total) bar.value = done / total;
    else bar.removeAttribute("value");
    $("activity").hidden = !unanswered;
  }
  isPolling = false;
}
