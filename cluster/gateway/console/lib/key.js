// The API key, and the dialog that asks for it.

const STORED = "elenco.key";
const dialog = document.querySelector("dialog");
const input = dialog.querySelector("input");
const forget = document.querySelector("#forget");
let asking = null;

export const key = () => sessionStorage.getItem(STORED);

/** Resolves when there is a key to try in place of the refused one. All requests share one question. */
export async function replaceKey(refused) {
  if (!asking && key() === refused) asking = ask(refused).finally(() => (asking = null));
  await asking;
}

async function ask(refused) {
  sessionStorage.removeItem(STORED);
  forget.hidden = true;
  dialog.querySelector(".problem").hidden = !refused;
  dialog.showModal();
  await new Promise((given) => {
    input.form.onsubmit = (event) => {
      event.preventDefault();
      // No key has other characters, and a header could not carry them.
      if (/^[!-~]+$/.test(input.value.trim())) given();
      else dialog.querySelector(".problem").hidden = false;
    };
  });
  sessionStorage.setItem(STORED, input.value.trim());
  input.value = "";
  forget.hidden = false;
  dialog.close();
}

dialog.onclose = () => key() || dialog.showModal(); // nothing works without one
forget.hidden = !key();
forget.onclick = () => {
  sessionStorage.clear();
  location.replace(location.pathname);
};
