// All of the page is made here. A string becomes a text node, and never markup.

import { withTicket } from "./api.js";

const HANDLERS = ["onclick", "onchange"];
/** An `href` or a `src` in the API needs a ticket. Its path is kept in `data-href` or `data-src`. */
const ADDRESSES = ["href", "src"];

const nodes = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));

/** `h("a.button", { href }, "Text")`. The attributes are optional. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name === "class") classes.push(value);
    else if (name.startsWith("on")) element[name] = value;
    else if (ADDRESSES.includes(name) && value.startsWith("v1/")) setAttribute(element, `data-${name}`, value);
    else setAttribute(element, name, value === true ? "" : value);
  }
  if (classes.length) element.className = classes.join(" ");
  element.append(...nodes(children));
  return element;
}

export function fill(parent, ...children) {
  parent.replaceChildren(...nodes(children));
}

/** Like `fill`, but in place, so that focus, selection and scrolling outlast a live update. */
export function update(parent, ...children) {
  const [old, fresh] = [[...parent.childNodes], nodes(children)];
  fresh.forEach((node, place) => (old[place] ? patch(old[place], node) : parent.append(node)));
  old.slice(fresh.length).forEach((node) => node.remove());
}

function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) setAttribute(old, name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  if (old.type === "checkbox") old.checked = fresh.checked;
  update(old, [...fresh.childNodes]);
}

function setAttribute(element, name, value) {
  // The Content-Security-Policy refuses the attribute, and allows the property.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
  const address = ADDRESSES.find((it) => name === `data-${it}`);
  if (address) withTicket(value, (url) => element.getAttribute(name) === value && element.setAttribute(address, url));
}
