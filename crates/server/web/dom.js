// Views describe elements, and `draw` changes the page only where it differs, so focus and selection last.
// Text only ever becomes a text node or an attribute's value. Nothing here parses markup.

/** @typedef {string | number | boolean | null | undefined | Record<string, string> | ((event: any) => void)} Prop */
/** @typedef {{tag: string, props: Record<string, Prop>, children: (Shape | string)[]}} Shape */
/** @typedef {Shape | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | (Leaf | Leaf[])[]} Child */

const SVG = "http://www.w3.org/2000/svg";

/** @type {WeakMap<Node, Shape>} */
const drawn = new WeakMap();

/**
 * Describes an element. `tag` may end in classes, as in `div.panel.wide`. A change of `key` makes a new element.
 * @param {string} tag
 * @param {Record<string, Prop>} [props]
 * @param {Child[]} children
 * @returns {Shape}
 */
export function h(tag, props = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const all = [...classes, props.class].filter(Boolean).join(" ");
  return { tag: name, props: { ...props, class: all || null }, children: flatten(children) };
}

/**
 * What is left out keeps its place as empty text, so that its siblings stay the same elements.
 * @param {Child[]} children
 */
function flatten(children) {
  return children.flat(2).map((child) => (typeof child === "number" ? String(child) : child || ""));
}

/**
 * @param {Element} parent
 * @param {Child[]} children
 */
export function draw(parent, ...children) {
  const wanted = flatten(children);
  wanted.forEach((child, place) => {
    const present = parent.childNodes[place];
    const node = typeof child === "string" ? asText(present, child) : asElement(parent, present, child);
    if (!present) parent.append(node);
    else if (node !== present) present.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/**
 * @param {Node | undefined} present
 * @param {string} text
 */
function asText(present, text) {
  if (!(present instanceof Text)) return new Text(text);
  if (present.data !== text) present.data = text;
  return present;
}

/**
 * @param {Element} parent
 * @param {Node | undefined} present
 * @param {Shape} shape
 */
function asElement(parent, present, shape) {
  const before = present && drawn.get(present);
  const isSame = before?.tag === shape.tag && before.props.key === shape.props.key;
  const isSvg = shape.tag === "svg" || parent.namespaceURI === SVG;
  const create = () => (isSvg ? document.createElementNS(SVG, shape.tag) : document.createElement(shape.tag));
  const element = /** @type {HTMLElement} */ (isSame ? present : create());
  const old = isSame ? before.props : {};
  for (const name of new Set([...Object.keys(old), ...Object.keys(shape.props)])) {
    if (old[name] !== shape.props[name]) set(element, name, shape.props[name]);
  }
  drawn.set(element, shape);
  draw(element, shape.children);
  return element;
}

/**
 * @param {HTMLElement} element
 * @param {string} name
 * @param {Prop} value
 */
function set(element, name, value) {
  if (name === "key") return;
  if (name.startsWith("on")) Reflect.set(element, name, typeof value === "function" ? value : null);
  else if (name === "style") Object.assign(element.style, value);
  else if (name === "value") {
    // Setting the same text again would move the caret.
    if (Reflect.get(element, name) !== value) Reflect.set(element, name, value ?? "");
  } else if (value === null || value === undefined || value === false) element.removeAttribute(name);
  else element.setAttribute(name, String(value));
}
