// What the browser remembers: values for all tabs or for this one, and the files that were last steered.
// A browser may refuse to store them. The page then works on, and only a reload forgets them.

let scope = "";

/** Keep what follows apart from that of a server with other folders at the same address. */
export const useScope = (name) => (scope = name);

function values(storage) {
  const refused = new Map();
  return {
    get(key) {
      try {
        return refused.get(key) ?? JSON.parse(globalThis[storage].getItem(`${scope} ${key}`));
      } catch {
        return null;
      }
    },
    /** Null removes the value. */
    set(key, value) {
      try {
        refused.delete(key);
        if (value === null) globalThis[storage].removeItem(`${scope} ${key}`);
        else globalThis[storage].setItem(`${scope} ${key}`, JSON.stringify(value));
      } catch {
        refused.set(key, value);
      }
    },
  };
}

export const local = values("localStorage");
export const session = values("sessionStorage");

const answerOf = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

/** The result of a request to the store of files, or undefined if the browser refuses it. */
export async function withFiles(request) {
  try {
    const opening = indexedDB.open(`capsteer ${scope}`);
    opening.onupgradeneeded = () => opening.result.createObjectStore("files");
    const database = await answerOf(opening);
    const answer = answerOf(request(database.transaction("files", "readwrite").objectStore("files")));
    database.close();
    return await answer;
  } catch {
    return undefined;
  }
}
