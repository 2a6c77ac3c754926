// Where a trained model is right and wrong.

import { get } from "../api.js";
import { fill, h, update } from "../dom.js";
import { count, counted, percent, words } from "../format.js";
import { GREY, chart, colour, literal } from "./charts.js";
import { card, empty, meter, select, table } from "./widgets.js";

const CELLS_UP_TO = 20;
const LISTED = 300;
const WORDY = 20; // Characters of a caption, past which its tile is widened.

export async function evaluation(job, { signal }) {
  const { splits } = await get(`v1/jobs/${job.id}/evaluation`, signal);
  const names = Object.keys(splits);
  if (!names.length) return empty("Nothing was scored", "This job had no validation or test data. Train again with a `val_fraction` above 0.");
  const body = h("div.stack");
  const show = (name) => fill(body, report(splits[name], signal));
  const options = names.map((name) => [name, `${words(name)} · ${counted(splits[name].samples, "sample")}`]);
  show(names[0]);
  return [names.length > 1 ? h("div.toolbar", select("Split", options, names[0], show)) : h("p.hint", options[0][1]), body];
}

export function report(split, signal) {
  const [matrix, gallery] = [h("div"), h("div")];
  const small = split.confusion_matrix?.length <= CELLS_UP_TO;
  function choose(pair) {
    if (small) update(matrix, cells(split, pair, choose));
    update(gallery, mistakes(split, pair, choose));
  }
  choose(null);
  if (split.confusion_matrix && !small) fill(matrix, heatmap(split, signal));
  return [
    h("div.columns",
      split.confusion_matrix && card("Confusion matrix", `Rows are true classes, columns predicted.${small ? " Choose a cell for its mistakes." : ""}`, matrix),
      split.classes.length > 0 && card("Classes", `The weakest ${split.classes.length > LISTED ? LISTED : "first"}, by ${isRanked(split.classes) ? "average precision" : "recall"}`, classes(split.classes))),
    gallery,
    h("div.columns",
      split.calibration.length > 0 && card("Calibration", `Error ${percent(split.calibration_error)}. Above the diagonal, the model is too modest.`, calibration(split, signal)),
      split.confusions.length > 0 && card("Commonest confusions", null, h("div.tall", table(
        [["True class", (it) => it.label], ["Predicted", (it) => it.predicted], ["Samples", (it) => count(it.samples), "number"]],
        split.confusions)))),
  ];
}

function cells({ classes, confusion_matrix }, chosen, choose) {
  const rows = confusion_matrix.map((row, truth) => {
    const [total, { label }] = [row.reduce((a, b) => a + b), classes[truth]];
    return h("tr", h("th", { scope: "row", title: label }, label), row.map((samples, guess) => {
      const predicted = classes[guess].label;
      const style = `--share: ${samples ? 12 + (58 * samples) / total : 0}%`;
      if (!samples || guess === truth) return h("td", { style }, samples ? count(samples) : h("span.unseen", "0"));
      const pressed = chosen?.label === label && chosen?.predicted === predicted;
      const title = `${count(samples)} of ${label} taken for ${predicted}`;
      return h("td.wrong", { style }, h("button", { title, "aria-label": title, "aria-pressed": String(pressed), onclick: () => choose(pressed ? null : { label, predicted }) }, count(samples)));
    }));
  });
  const letters = Math.max(...classes.map(({ label }) => label.length));
  return h("div.scroll", h("table.matrix", { class: letters * classes.length > 60 && "upright", style: `--classes: ${classes.length}; --letters: ${letters}` },
    h("thead", h("tr", h("td"), classes.map(({ label }) => h("th", { scope: "col", title: label }, h("span", label))))), h("tbody", rows)));
}

function heatmap({ classes, confusion_matrix }, signal) {
  const plot = chart("Confusion matrix", signal);
  const labels = classes.map(({ label }) => literal(label));
  const colorscale = [[0, `${colour(0)}00`], [0.001, `${colour(0)}40`], [1, colour(0)]];
  const hovertemplate = "%{z} of %{y} taken for %{x}<extra></extra>";
  plot.classList.add("square");
  // Unsmoothed, plotly sets a style attribute, which the policy refuses. The stylesheet unsmooths it.
  plot.draw([{ type: "heatmap", zsmooth: "fast", z: confusion_matrix, x: labels, y: labels, colorscale, showscale: false, hovertemplate }],
    { xaxis: { type: "category" }, yaxis: { type: "category", autorange: "reversed", showgrid: false } });
  return plot;
}

const isRanked = (classes) => classes.some((it) => it.average_precision != null);

function classes(all) {
  const ranked = isRanked(all);
  const score = (it) => (ranked ? it.average_precision : it.recall);
  const rows = all.toSorted((a, b) => (score(a) ?? 2) - (score(b) ?? 2)).slice(0, LISTED);
  return h("div.tall", table([
    ["Class", (it) => it.label, "long"],
    [all.some((it) => it.average_precision50 != null) ? "Boxes" : "Samples", (it) => count(it.samples), "number"],
    ["Precision", (it) => percent(it.precision), "number"],
    ["Recall", (it) => percent(it.recall), "number"],
    all.some((it) => it.threshold != null) && ["Threshold", (it) => percent(it.threshold), "number"],
    ranked && ["AP", (it) => percent(it.average_precision), "number"],
    ["", (it) => meter(score(it) ?? 0), "gauge wide"],
  ], rows));
}

function calibration(split, signal) {
  const plot = chart("Accuracy by confidence", signal);
  const bins = split.calibration.filter(({ samples }) => samples);
  const most = Math.max(...bins.map(({ samples }) => samples));
  const axis = (text) => ({ title: { text, standoff: 6 }, range: [-0.03, 1.05], tickformat: ".0%" });
  plot.draw([
    { x: [0, 1], y: [0, 1], mode: "lines", line: { color: GREY, width: 1, dash: "dot" }, hoverinfo: "skip" },
    {
      x: bins.map((it) => it.confidence),
      y: bins.map((it) => it.accuracy),
      text: bins.map((it) => counted(it.samples, "sample")),
      mode: "lines+markers",
      line: { color: colour(0), width: 1.5 },
      marker: { size: bins.map((it) => 5 + 9 * Math.sqrt(it.samples / most)), opacity: 1, line: { width: 0 } },
      hovertemplate: "%{y} right at %{x} confidence, %{text}<extra></extra>",
    },
  ], { xaxis: axis("Confidence"), yaxis: axis("Accuracy") });
  return plot;
}

function mistakes(split, pair, choose) {
  const boxes = split.mistakes.some((it) => it.missed != null);
  const shown = split.mistakes.filter((it) => !pair || (it.label === pair.label && it.predicted === pair.predicted));
  const hint = pair
    ? [`${pair.label} taken for ${pair.predicted}. `, h("button.plain.link", { onclick: () => choose(null) }, "Show all")]
    : boxes ? "Right boxes are green, spurious ones red and missed ones blue." : "The worst first. Look here for wrong labels.";
  const caption = (it) => boxes
    ? h("div", `${it.spurious} spurious, ${it.missed} missed`)
    : [h("p.said", it.confidence != null && h("span.soft", percent(it.confidence)), it.predicted || "no class"), h("p.soft", `labelled ${it.label || "with no class"}`)];
  const wordy = shown.some((it) => Math.max(it.label.length, it.predicted.length) > WORDY);
  const none = pair ? `None of these is among the ${split.mistakes.length} mistakes whose pictures were kept.` : "No mistakes on this split.";
  return card("Mistakes", hint, shown.length
    ? h("div.tiles", { class: boxes ? "large" : wordy && "wordy" }, shown.map((it) =>
      h("figure", h("img", { src: it.image, alt: "" }), h("figcaption", caption(it), h("div.soft", { title: it.file }, it.file.split("/").pop())))))
    : h("p.hint", none));
}
