// Numbers, times and names, as people read them.

import tasks from "./tasks.js";

export const NONE = "–";
const or = (format) => (value) => (value == null ? NONE : format(value));

export const count = or((value) => Math.round(value).toLocaleString("en"));
export const counted = (number, noun, plural = `${noun}s`) => `${count(number)} ${number === 1 ? noun : plural}`;
export const percent = or((value) => `${(100 * value).toFixed(1)}%`);
export const decimal = or((value) => (Math.abs(value) < 1000 ? value.toFixed(3) : count(value)));
export const points = or((value) => {
  const size = Math.abs(100 * value);
  return (value < 0 ? "−" : "+") + size.toFixed(size > 0 && size < 0.1 ? 2 : 1);
});

export const bytes = or((size) => {
  const power = Math.min(Math.floor(Math.log10(size || 1) / 3), 4);
  return `${Number((size / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
});

export const duration = or((exact) => {
  const seconds = Math.max(Math.round(exact), 0);
  const minutes = Math.floor(seconds / 60);
  if (seconds < 60) return `${seconds} s`;
  return minutes < 60 ? `${minutes} min ${seconds % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
});

export const moment = (time) => new Date(time).toLocaleString("en", { dateStyle: "medium", timeStyle: "short" });
export const sampleCount = ({ task, splits }) => count(task && Object.values(splits).reduce((a, b) => a + b, 0));

export function ago(time) {
  const minutes = Math.floor((Date.now() - new Date(time)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 24 * 60) return minutes < 60 ? `${minutes} min ago` : `${Math.floor(minutes / 60)} h ago`;
  return new Date(time).toLocaleDateString("en", { dateStyle: "medium" });
}

const WORD = new RegExp(`(?:${Object.keys(tasks.words).join("|")})(?![^_])|[^_]+`, "g");

/** "val_map" is "Validation mAP". */
export function words(name) {
  const text = name.match(WORD).map((word) => tasks.words[word] ?? word).join(" ");
  return text.replace(/^[a-z](?![A-Z])/, (letter) => letter.toUpperCase());
}

export const isShare = (name) => tasks.scores.some((it) => it.is_share && `_${name.replace(/_(low|high|optimism)$/, "")}`.endsWith(`_${it.name}`));

export function measure(name, value) {
  if (isShare(name)) return percent(value);
  return /samples|steps|epoch/.test(name) ? count(value) : decimal(value);
}

/** The scores in a result or a row of metrics. It is judged by the first, which is its job's `metric`. */
export const scoresOf = (row, { metric }) =>
  [...new Set([metric, ...tasks.scores.map(({ name }) => name)])].map((name) => `val_${name}`).filter((name) => row?.[name] != null);
export const scoreOf = (row, spec) => scoresOf(row, spec)[0];

/** The interval of a result's measure, if it has one. */
export const range = (name, low, high) => low != null && `${measure(name, low)} to ${measure(name, high)}`;

export const setting = or((value) => (typeof value === "object" ? JSON.stringify(value) : String(value)));
export const ended = ({ state }) => ["succeeded", "failed", "cancelled"].includes(state);
export const jobName = ({ spec, id }) => spec.name || `${spec.dataset} ${id.slice(0, 6)}`;
export const studyName = ({ spec }) => spec.name || `Does mixing help ${spec.base.dataset}?`;

export function mixing({ mix_method = "auto", alpha, prob }) {
  if (mix_method === "none") return "no mixing";
  const alphas = alpha == null ? [] : typeof alpha === "object" ? Object.values(alpha) : [alpha];
  const parts = [[mix_method].flat().join(" + "), alphas.length && `α ${alphas.join(", ")}`, prob != null && `p ${prob}`];
  return parts.filter(Boolean).join(" · ");
}
