// Views describe what they show with `h`, and `render` changes only what differs. So focus, selections,
// scrolling and typed text outlast a refresh. A string only ever becomes a text node.

const SVG = new Set(["svg", "path"]);
const drawn = new WeakMap();

class Description {
  constructor(selector, props, children) {
    Object.assign(this, { selector, props, children });
  }
}

/** `h("a.big", { href }, "text")`. The props are optional, and `key` tells the items of a list apart. */
export function h(selector, ...rest) {
  const props = rest[0]?.constructor === Object ? rest.shift() : {};
  return new Description(selector, props, rest);
}

/** A child is a description, text, an element that draws itself, a list of those, or nothing. */
export function render(parent, ...children) {
  const old = new Map([...parent.childNodes].map((node) => [drawn.get(node)?.key ?? node, node]));
  const seen = new Map();
  const nodes = children.flat(Infinity).filter((child) => child || child === 0).map((child) => {
    if (child instanceof Node) return child;
    const sort = `${child.selector} ${child.props?.key}`;
    seen.set(sort, (seen.get(sort) ?? 0) + 1);
    const key = `${sort} ${seen.get(sort)}`;
    return update(old.get(key) ?? create(child), child, key);
  });
  const kept = new Set(nodes);
  for (const node of old.values()) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** An element for a part that draws itself. */
export function element(...description) {
  const child = h(...description);
  return update(create(child), child);
}

function create(child) {
  if (!(child instanceof Description)) return new Text();
  const [tag] = child.selector.split(".");
  return SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
}

function update(node, child, key) {
  if (node instanceof Text) {
    if (node.data !== String(child)) node.data = child;
    drawn.set(node, { key });
    return node;
  }
  const classes = [...child.selector.split(".").slice(1), child.props.class].filter(Boolean).join(" ");
  const props = { ...child.props, class: classes || null, key: null };
  const before = drawn.get(node)?.props ?? {};
  for (const name in { ...before, ...props }) if (props[name] !== before[name]) set(node, name, props[name]);
  drawn.set(node, { key, props });
  render(node, child.children);
  return node;
}

function set(node, name, value) {
  if (name.startsWith("on")) node[name] = value && ((event) => void value(event)); // returning false would cancel it
  else if (name.startsWith("--")) node.style.setProperty(name, value);
  else if (value === false || value == null) node.removeAttribute(name);
  else node.setAttribute(name, value);
}
