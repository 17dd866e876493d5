// Addresses look like #run?id=job-7. Ids go in the query, where any character is safe.

/** Parameters without a value are left out. */
export function query(params = {}) {
  const text = String(new URLSearchParams(Object.entries(params).filter(([, value]) => value || value === false)));
  return text && `?${text}`;
}

export const href = (view, params) => `#${view}${query(params)}`;

export function current() {
  const [, view, search] = location.hash.match(/^#?([^?]*)(.*)/);
  return { view, params: Object.fromEntries(new URLSearchParams(search)) };
}

/** Put a view's state in the address, without drawing the view anew. */
export function remember(view, params) {
  history.replaceState(null, "", href(view, params));
}
