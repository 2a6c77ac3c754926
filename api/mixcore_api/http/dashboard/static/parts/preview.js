// The mixed batch that a job would train on.

import { post } from "../api.js";
import { fill, h } from "../dom.js";
import { colour } from "./charts.js";
import { settled } from "./form.js";
import { empty } from "./widgets.js";

// The layout of the API's sheet. It is cut up, so that tiles reflow and captions are real text.
const [TILE, GAP] = [128, 6];
const SHOWN = 18;

export function preview(form, imported, signal) {
  const [body, caption] = [h("div.preview"), h("p.hint", { role: "status" })];
  const wanted = new Set([...imported, "digits"]);
  let [step, shownStep] = [0, 0];

  const refresh = settled(async (current) => {
    const spec = form.value();
    if (!wanted.has(spec.dataset)) {
      const download = h("button", { type: "button", onclick: () => (wanted.add(spec.dataset), refresh(0)) }, "Download and preview");
      fill(caption);
      return fill(body, empty("Not downloaded yet", `The first job on ${spec.dataset} downloads it.`, download));
    }
    body.classList.add("stale");
    fill(caption, "Mixing a batch…");
    try {
      const batch = await post(`v1/preview?step=${step}`, spec, { signal });
      const tiles = await cut(batch);
      if (!current()) return;
      form.explain(null);
      shownStep = batch.step;
      fill(body, h("div.tiles", tiles));
      fill(caption, `Step ${batch.step}, with each label's weight`);
      body.classList.remove("stale");
    } catch (problem) {
      if (!current()) return;
      if (problem.status === 422) form.explain(problem);
      fill(caption, problem.status === 422 ? "Correct the form to see its batch." : problem.message);
      if (problem.status === 409 || problem.unreachable) refresh(3000);
    }
  }, signal);

  const another = h("button.small", { type: "button", onclick: () => ((step = shownStep < step ? 0 : shownStep + 1), refresh(0)) }, "Another batch");
  refresh(0);
  return { element: h("section.card.sticky", h("header", h("h2", "What the model will see"), caption, another), body), refresh };
}

async function cut({ image, weights }) {
  const sheet = h("img", { src: image });
  await sheet.decode();
  const columns = Math.round((sheet.naturalWidth - GAP) / (TILE + GAP));
  const rowHeight = (sheet.naturalHeight - GAP) / Math.ceil(weights.length / columns);
  return weights.slice(0, SHOWN).map((byLabel, place) => {
    const labels = Object.entries(byLabel).sort((a, b) => b[1] - a[1]).slice(0, 4);
    const canvas = h("canvas", { width: TILE, height: TILE });
    const [left, top] = [GAP + (place % columns) * (TILE + GAP), GAP + Math.floor(place / columns) * rowHeight];
    canvas.getContext("2d").drawImage(sheet, -left, -top);
    return h("figure", canvas,
      h("div.shares", labels.map(([, weight], rank) => h("span", { style: `flex: ${100 * weight}; background: ${colour(rank)}` }))),
      h("figcaption", labels.map(([label, weight]) => h("div.pair", h("span", { title: label }, label), h("span.soft", weight.toFixed(2))))));
  });
}
