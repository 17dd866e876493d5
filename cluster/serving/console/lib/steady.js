// A button that has just appeared or moved takes no click, which would have been aimed at something else.
//
// Views keep their cards still. This covers what they cannot: a card that arrives under the pointer, the
// second half of a double click, and a list that closes up when it is cleared. The keyboard needs no such
// guard, because the focus stays with its button.

/** Milliseconds. Longer than a double click, and than a person takes to notice a change. */
const UNSTEADY_FOR = 700;

const seen = new WeakMap();

/** Guard every `.guarded` button in `root`, from now on. The style sheet disarms those with `data-moved`. */
export function guardButtons(root) {
  const check = () => {
    const places = [...root.querySelectorAll(".guarded")].map((button) => [button, placeOf(button)]);
    for (const [button, place] of places) {
      const before = seen.get(button);
      if (before?.place === place) continue;
      clearTimeout(before?.timer);
      button.toggleAttribute("data-moved", true);
      seen.set(button, { place, timer: setTimeout(() => button.removeAttribute("data-moved"), UNSTEADY_FOR) });
    }
  };
  new MutationObserver(check).observe(root, { subtree: true, childList: true, characterData: true, attributeFilter: ["open"] });
  new ResizeObserver(check).observe(root);
}

/** Where it would be with nothing scrolled, since a person's own scrolling is no surprise. */
function placeOf(button) {
  let { x, y } = button.getBoundingClientRect();
  for (let above = button.parentElement; above; above = above.parentElement) {
    x += above.scrollLeft;
    y += above.scrollTop;
  }
  return `${Math.round(x)} ${Math.round(y)}`;
}
