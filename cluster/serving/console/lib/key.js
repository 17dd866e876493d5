// The API key, and the dialog that asks for it.
//
// A page has one key for its whole life, and a new key loads a new page. So nothing that was read, typed
// or sent under one tenant's key can be shown or repeated under another's.

const STORED = "elenco.key";
const dialog = document.querySelector("dialog");
const input = dialog.querySelector("input");
const unknown = dialog.querySelector(".problem");
const forget = document.querySelector("#forget");
const tenure = new AbortController();
let accepted = false;

export const key = sessionStorage.getItem(STORED);

/** Aborts when the key is refused or forgotten. The page must then show nothing and send nothing. */
export const keyDropped = tenure.signal;

export function keyAccepted() {
  accepted = true;
}

export function keyRefused() {
  if (keyDropped.aborted) return;
  dropKey();
  unknown.hidden = !key;
  dialog.showModal();
}

function dropKey() {
  sessionStorage.clear();
  forget.hidden = true;
  tenure.abort();
  // Ids in the address are the old tenant's. If this page never got in, they are from a bookmark.
  if (accepted) history.replaceState(null, "", location.pathname + location.hash.split("?")[0]);
}

input.form.onsubmit = (event) => {
  event.preventDefault();
  const given = input.value.trim();
  // No key has other characters, and a header could not carry them.
  unknown.hidden = /^[!-~]+$/.test(given);
  if (!unknown.hidden) return;
  sessionStorage.setItem(STORED, given);
  location.reload();
};

dialog.onclose = () => dialog.showModal(); // nothing works without one
forget.hidden = !key;
forget.onclick = () => {
  dropKey();
  location.replace(location.pathname);
};

// The Back button can restore a whole page from before the key changed.
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted || (!keyDropped.aborted && key === sessionStorage.getItem(STORED))) return;
  tenure.abort();
  location.reload();
});
