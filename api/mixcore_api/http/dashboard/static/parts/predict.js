// Trying a trained model on files of the user's own.

import { post } from "../api.js";
import { fill, h } from "../dom.js";
import { counted, percent } from "../format.js";
import { colour } from "./charts.js";
import { dropZone, meter, notice } from "./widgets.js";

const AT_ONCE = 48;

export function predict(job, { signal }) {
  const [status, results] = [h("div", { role: "status" }), h("div.predictions")];
  const sounds = job.spec.sample_rate != null;
  const shownScore = h("output", "0.50");
  const threshold = h("input", { type: "range", min: 0.2, max: 0.95, step: 0.05, value: 0.5, oninput: filter });
  const toolbar = h("label.toolbar", { hidden: true }, "Lowest score shown", threshold, shownScore);

  function filter() {
    fill(shownScore, threshold.valueAsNumber.toFixed(2));
    for (const result of results.children) result.filter?.(threshold.valueAsNumber);
  }

  async function send(all) {
    const [files, body] = [all.slice(0, AT_ONCE), new FormData()];
    files.forEach((file) => body.append("files", file));
    fill(status, h("p.hint", `Reading ${counted(files.length, "file")}…`));
    try {
      const { predictions } = await post(`v1/jobs/${job.id}/predict`, body, { signal });
      results.prepend(...predictions.map((row, place) => result(row, files[place], sounds, signal)));
      toolbar.hidden &&= !predictions.some((row) => row.boxes);
      filter();
      fill(status, all.length > AT_ONCE && notice(`These are the first ${AT_ONCE}. For more, run \`mixcore predict FOLDER --job ${job.id}\`.`));
    } catch (problem) {
      fill(status, notice(problem.message, "bad"));
    }
  }

  return [dropZone(`Drop ${sounds ? "sounds" : "images"} here, or choose them`, "They are scored and not kept.", send, true), status, toolbar, results];
}

function result(row, file, sound, signal) {
  const name = h("p.hint", { title: file.name }, file.name);
  if (row.error) return h("figure.card", h("figcaption", name, notice(row.error, "bad")));
  const src = URL.createObjectURL(file);
  signal.addEventListener("abort", () => URL.revokeObjectURL(src));
  const onerror = () => fill(frame, h("p.hint", "This browser cannot show the file."));
  const media = sound ? h("audio", { src, controls: true, onerror }) : h("img", { src, alt: "", onerror });
  const frame = h("div.frame", { class: row.boxes ? "whole" : "" }, media);
  if (row.boxes) return withBoxes(row, frame, media, name);
  const { file: _, label, labels, scores, ...own } = row;
  const answers = Object.values(own).map((it) => it.toLocaleString("en", { maximumSignificantDigits: 5 }));
  const best = Object.entries(row.scores).sort((a, b) => b[1] - a[1]).slice(0, Math.max(5, row.labels?.length ?? 0));
  return h("figure.card", frame, h("figcaption",
    h("h3", row.labels ? row.labels.join(", ") || "No class" : row.label ?? answers.join(", ")), name,
    best.map(([label, score]) => h("div.score", h("span", { title: label }, label), meter(score), h("span.soft", percent(score))))));
}

function withBoxes(row, frame, image, name) {
  const [layer, summary, classes] = [h("div.boxes"), h("h3"), Object.keys(row.scores)];
  let least = 0.5;
  function filter(score) {
    const boxes = row.boxes.filter((it) => it.score >= score);
    const [across, down] = [100 / image.naturalWidth, 100 / image.naturalHeight];
    least = score;
    fill(summary, [...Map.groupBy(boxes, (it) => it.label)].map(([label, found]) => `${found.length} ${label}`).join(", ") || "Nothing found");
    fill(layer, image.naturalWidth > 0 && boxes.toReversed().map(({ label, score, box: [left, top, right, bottom] }) => {
      const place = `left: ${left * across}%; top: ${top * down}%; width: ${(right - left) * across}%; height: ${(bottom - top) * down}%`;
      return h("div", { style: `${place}; --colour: ${colour(classes.indexOf(label))}` }, h("span", `${label} ${score.toFixed(2)}`));
    }));
  }
  image.onload = () => filter(least);
  frame.append(layer);
  return Object.assign(h("figure.card.double", frame, h("figcaption", summary, name)), { filter });
}
