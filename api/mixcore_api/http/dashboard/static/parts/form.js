// Fields made from the API's own schemas, with its errors shown beside them.

import { get, list } from "../api.js";
import { fill, h, update } from "../dom.js";
import { setting } from "../format.js";
import { notice, prose, select } from "./widgets.js";

/** Each of these starts a group, which runs to the next in the schema's order. */
const GROUPS = {
  width: "Model",
  mix_mode: "Mixing",
  epochs: "Training",
  devices: "Hardware",
  optimizer: "Optimiser",
  dropout: "Regularisation",
  pretrained: "Model",
  val_fraction: "Data and evaluation",
  name: "Bookkeeping",
};
const BUILT_IN = ["digits", "mnist", "fashion-mnist", "cifar10", "cifar100"];

let schemas;

/** A schema's properties by name. Those of a nested object have dotted names. */
export async function properties(name, prefix = "") {
  schemas ??= (await get("openapi.json")).components.schemas;
  const found = {};
  for (const [key, schema] of Object.entries((schemas[name] ?? schemas[`${name}-Input`]).properties)) {
    Object.assign(found, schema.$ref ? await properties(schema.$ref.split("/").pop(), `${prefix}${key}.`) : { [prefix + key]: schema });
  }
  return found;
}

const branches = (schema) => (schema.anyOf ?? [schema]).filter(({ type }) => type !== "null");
const choices = (branch) => (branch.type === "boolean" ? [true, false] : (branch.enum ?? ("const" in branch ? [branch.const] : null)));
const written = (value) => (value == null ? "" : Array.isArray(value) ? value.join(", ") : setting(value));

/** What cannot be parsed is sent as text, for the API to explain. */
function parse(text, schema) {
  const types = branches(schema).map(({ type }) => type);
  if (types.includes("array") && (types.length === 1 || text.includes(","))) {
    return text === "all" && schema.items?.enum ? text : text.split(",").map((it) => it.trim()).filter(Boolean);
  }
  if (types.every((type) => type === "string" || type === "array")) return text;
  if (Number.isFinite(Number(text))) return Number(text);
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

export class Form {
  fields = new Map();
  problem = h("div", { role: "alert" });

  /** `options` makes the field a menu, and `suggestions` completes what is typed. */
  field(name, schema, value, { options, suggestions } = {}) {
    const [id, usual] = [`field-${name}`, written(schema.default)];
    const text = written(value) === usual ? "" : written(value);
    if (!options && branches(schema).every(choices)) {
      const others = branches(schema).flatMap(choices).map(String).filter((it) => it !== usual);
      options = [["", usual || "auto"], ...others.map((it) => [it, it])];
    }
    if (options && text && !options.some(([it]) => it === text)) options = [...options, [text, text]];
    const input = options
      ? select(null, options, text)
      : h("input", { value: text, placeholder: usual || (schema.default ? "" : "default"), list: suggestions && `${id}-list`, autocomplete: "off", spellcheck: "false" });
    Object.assign(input, { id, name }).setAttribute("aria-describedby", `${id}-error ${id}-hint`);
    const [error, hint] = [h("p.error", { id: `${id}-error` }), h("p.hint", { id: `${id}-hint` }, prose(schema.description ?? ""))];
    this.fields.set(name, { input, schema, error, hint });
    return h("div.field", h("label", { for: id }, name), input,
      suggestions && h("datalist", { id: `${id}-list` }, suggestions.map((it) => h("option", { value: it }))), error, hint);
  }

  /** Only what was filled in, so that the rest keeps following the data. */
  value() {
    const value = {};
    for (const [name, { input, schema }] of this.fields) {
      const [text, [outer, inner]] = [input.value.trim(), name.split(".")];
      if (text && inner) (value[outer] ??= {})[inner] = parse(text, schema);
      else if (text) value[outer] = parse(text, schema);
    }
    return value;
  }

  /** Shows `problem`'s messages by their fields and the rest together, or with none, clears all. */
  explain(problem, focus = false) {
    const messages = Object.entries(problem?.errors ?? {}).map(([path, text]) => [path.replace(/^base\.?/, ""), text]);
    const unplaced = new Set(messages);
    let first;
    for (const [name, { input, error }] of this.fields) {
      const own = messages.filter(([path]) => `${path}.`.startsWith(`${name}.`));
      own.forEach((message) => unplaced.delete(message));
      update(error, own.map(([, text]) => prose(text)));
      input.ariaInvalid = own.length ? "true" : null;
      if (!own.length) continue;
      first ??= input;
      for (let fold = input; (fold = fold.parentElement?.closest("details")); ) fold.open = true;
    }
    const rest = messages.length ? [...unplaced].map(([path, text]) => (path ? `${path}: ${text}` : text)) : [problem?.message];
    fill(this.problem, rest.map((text) => notice(text, "bad")));
    if (focus) first?.focus();
  }
}

/** A job's fields: those in `main` on view, and the rest folded, but for those in `without`. */
export async function jobFields(form, given, { main, without = [], signal }) {
  const [schema, { items: datasets }, { items: methods }, { items: models }] = await Promise.all([
    properties("JobSpec"), list("v1/datasets", signal), get("v1/methods", signal), get("v1/models", signal),
  ]);
  const usable = datasets.filter(({ state }) => state !== "failed").map(({ name }) => name);
  const extras = {
    dataset: { options: [...new Set([...usable, ...BUILT_IN])].map((it) => [it, usable.includes(it) ? it : `${it} (built in)`]) },
    model: { suggestions: models.map(({ name }) => name) },
    mix_method: { options: [["", "auto"], ...methods.map(({ name }) => [name, name]), ["mixup, cutmix", "mixup or cutmix"]] },
  };
  const field = (name) => form.field(name, schema[name], name.split(".").reduce((it, key) => it?.[key], given), extras[name]);

  const [front, groups] = [main.map(field), new Map()];
  let group = "Model";
  for (const name of Object.keys(schema)) {
    group = GROUPS[name] ?? group;
    if (!main.includes(name) && !without.includes(name)) groups.set(group, [...(groups.get(group) ?? []), field(name)]);
  }
  const folds = [...groups].map(([title, fields]) => {
    const tally = h("span.tally");
    const recount = () => fill(tally, fields.filter((it) => it.querySelector("[name]").value).length || "");
    recount();
    return h("details", { oninput: recount }, h("summary", title, tally), h("div.fields", fields));
  });
  return { front, folds: h("div.folds", folds), methods, imported: usable };
}

/** Calls `work` soon after the last call, and never twice at once. */
export function settled(work, signal) {
  let timer, turn = Promise.resolve(), latest = 0;
  return (ms = 350) => {
    const mine = ++latest;
    const current = () => mine === latest && !signal.aborted;
    clearTimeout(timer);
    timer = setTimeout(() => (turn = turn.then(() => current() && work(current))), ms);
  };
}
