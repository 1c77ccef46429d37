// The only ways that the page builds its document. Strings always become text
// nodes or attribute values, so that nothing from the cluster is read as markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => void)>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes a function is an event handler, and false leaves the attribute out
 * @param {(Child | Child[])[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      Reflect.set(element, name, value);
    } else if (value !== false && value !== undefined) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  for (const child of children.flat()) {
    if (child) element.append(child);
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {...(Child | Child[])} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {...(Child | Child[])} children
 */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Gives parent these children by changing only what differs, so that a refresh
 * keeps the focus, the selection and the scroll position. Children are paired in
 * order, but one with a data-key attribute only with one that has the same.
 * @param {Element} parent
 * @param {...(Child | Child[])} children
 */
export function patch(parent, ...children) {
  morphChildren(parent, h("div", {}, ...children));
}

/** @param {Node} node */
const keyOf = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/** @param {Element} old @param {Element} fresh */
function morphChildren(old, fresh) {
  /** The old children by their key, the first one last. @type {Map<string | null, ChildNode[]>} */
  const spare = new Map();
  for (const node of [...old.childNodes].reverse()) {
    const same = spare.get(keyOf(node));
    if (same) same.push(node);
    else spare.set(keyOf(node), [node]);
  }
  const children = [...fresh.childNodes].map((node) => {
    const had = spare.get(keyOf(node))?.pop();
    return had ? morph(had, node) : node;
  });
  // Removals come first, so that no child that stays has to be moved, which would cost it the focus.
  for (const node of [...spare.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const node of children) {
    if (node === next) next = node.nextSibling;
    else old.insertBefore(node, next);
  }
}

/** @param {ChildNode} old @param {ChildNode} fresh @returns {ChildNode} the one that stays */
function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName) {
    old.replaceWith(fresh);
    return fresh;
  }
  if (old instanceof Element && fresh instanceof Element) {
    for (const name of old.getAttributeNames()) {
      if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    if (old instanceof HTMLElement && fresh instanceof HTMLElement) old.onclick = fresh.onclick;
    morphChildren(old, fresh);
  } else if (old.nodeValue !== fresh.nodeValue) {
    old.nodeValue = fresh.nodeValue;
  }
  return old;
}
