// The pieces that several pages are built from.

import { h } from "../dom.js";
import { ago, counted, words } from "../format.js";

/** The API's sentences put commands and fields in backticks. */
export const prose = (text) => text.split(/`([^`]+)`/).map((part, place) => (place % 2 ? h("code", part) : part));

export const notice = (text, kind = "") => text && h("p.notice", { class: kind }, prose(text));
/** Beside a score: that the job has warnings about it. */
export const doubts = ({ warnings }) => warnings.length > 0 && h("span.badge.doubts", { title: warnings.join("\n") }, counted(warnings.length, "warning"));
export const badge = (state) => h("span.badge", { class: state }, words(state));
export const when = (time) => h("time", { datetime: time, title: new Date(time).toLocaleString() }, ago(time));
export const jobLink = (id, ...text) => h("a", { href: `#/jobs/${id}` }, text);
export const datasetHref = (name) => `#/datasets/${encodeURIComponent(name)}`;
export const meter = (share) => h("span.meter", { "aria-hidden": "true" }, h("span", { style: `width: ${100 * share}%` }));
export const progress = (done, total, label) => h("progress", { value: total ? done : null, max: total || null, "aria-label": label });

export function heading(title, { state, about = [], actions } = {}) {
  return h("header.heading",
    h("div", h("div.title", h("h1", title), state && badge(state)), h("p.about", about.filter(Boolean).map((it) => h("span", it)))),
    h("div.actions", actions));
}

export const card = (title, hint, ...children) =>
  h("section.card", h("header", h("h2", title), hint && h("p.hint", hint)), children);

export const empty = (title, text, ...actions) =>
  h("div.empty", h("h2", title), h("p", prose(text)), h("div.actions", actions));

/** Each of `pairs` is a name and a value, or is falsy. */
export const stats = (pairs) => h("dl.stats", pairs.filter(Boolean).map(([name, value]) => h("div", h("dt", name), h("dd", value))));
export const facts = (pairs) => h("dl.facts", pairs.filter(Boolean).map(([name, value]) => h("div", h("dt", name), h("dd", value))));

/** Each column is a title, a function from a row to its cell, and optionally classes. */
export function table(columns, rows) {
  const shown = columns.filter(Boolean);
  return h("div.scroll",
    h("table",
      h("thead", h("tr", shown.map(([title, , kind]) => h("th", { class: kind, scope: "col" }, title)))),
      h("tbody", rows.map((row, place) => h("tr", shown.map(([, cell, kind]) => h("td", { class: kind }, cell(row, place))))))));
}

export const select = (label, options, chosen, onchange) =>
  h("select", { "aria-label": label, onchange: onchange && ((event) => onchange(event.target.value)) },
    options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)));

function dialog(title, text, ...buttons) {
  const box = h("dialog", { "aria-label": title }, h("h2", title), h("p", prose(text)),
    h("div.actions", buttons.map(([label, kind]) => h("button", { class: kind, onclick: () => box.close(kind) }, label))));
  document.body.append(box);
  box.showModal();
  return new Promise((resolve) => (box.onclose = () => (box.remove(), resolve(box.returnValue))));
}

/** A handler that runs `action` once at a time, and says so if it is refused. */
export function attempt(action) {
  return async ({ currentTarget: button }) => {
    if (button.busy) return;
    button.busy = true;
    try {
      await action();
    } catch (error) {
      if (error.status !== 401) dialog("That did not work", error.message, ["Close", ""]);
    }
    button.busy = false;
  };
}

/** A button for what cannot be undone. */
export function destructive(verb, noun, consequence, action) {
  const ask = () => dialog(`${verb} this ${noun}?`, consequence, ["Keep it", ""], [`${verb} ${noun}`, "danger"]);
  return h("button", { onclick: attempt(async () => (await ask()) === "danger" && action()) }, verb);
}

export function dropZone(title, hint, onfiles, multiple = false) {
  const take = (files) => files.length && onfiles([...files]);
  const input = h("input.unseen", { type: "file", multiple, onchange: () => (take(input.files), (input.value = "")) });
  const zone = h("label.drop", {
    ondragover: () => zone.classList.add("over"),
    ondragleave: () => zone.classList.remove("over"),
    ondrop: (event) => (zone.classList.remove("over"), take(event.dataTransfer.files)),
  }, input, h("strong", title), h("span.hint", hint));
  return zone;
}
