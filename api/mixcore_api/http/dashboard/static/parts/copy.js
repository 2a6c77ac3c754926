// What a copy of a job starts from: the user's choices, and none of the recipe's.

import { get, importsOf } from "../api.js";
import { moment, setting } from "../format.js";
import { properties } from "./form.js";

/** These have no fixed default, but are on view in the form or are never filled in. */
const KEPT = ["dataset", "model", "mix_method", "name", "init_from", "train_limit", "dataset_id"];

/** The form's fields, and sentences on how they differ from the job's. */
export async function copyOf(id, signal) {
  const job = await get(`v1/jobs/${encodeURIComponent(id)}`, signal);
  const { fields, notes } = job.given ? { fields: job.given, notes: [] } : guess(job.spec, await properties("JobSpec"));
  const imports = await importsOf(job.spec.dataset, signal);
  const [used, newest] = [imports.find(({ id }) => id === job.spec.dataset_id), imports[0]];
  // The command line and studies name the import that is newest. Only an older one was a choice.
  const chosen = used && imports.slice(0, imports.indexOf(used)).some((it) => new Date(it.created_at) < new Date(job.created_at));
  if (chosen) {
    notes.push(`Like the original, this trains on the import of ${moment(used.created_at)}. Empty \`dataset_id\` for the newest.`);
  } else if (newest && newest.fingerprint !== used?.fingerprint) {
    notes.push(`This trains on the newest import, of ${moment(newest.created_at)}, and the original used an earlier one.`);
  }
  const tags = fields.tags?.filter((tag) => !tag.startsWith("study:"));
  return { fields: { ...fields, tags, dataset_id: chosen ? used.id : null }, notes };
}

/** An older job has only the spec that it ran with. What a recipe could have filled in is left out. */
function guess(spec, schemas) {
  const [fields, dropped] = [{}, []];
  for (const [name, schema] of Object.entries(schemas)) {
    const [outer, inner] = name.split(".");
    const value = inner ? spec[outer]?.[inner] : spec[outer];
    if (value == null || value === schema.default) continue;
    if (!KEPT.includes(name) && (schema.default ?? "auto") === "auto" && schema.type !== "array") dropped.push(`${name} ${setting(value)}`);
    else if (inner) (fields[outer] ??= {})[inner] = value;
    else fields[outer] = value;
  }
  const note = `An earlier release made that job, and did not record which settings were yours. These are left empty, to follow the data and the model: ${dropped.join(", ")}.`;
  return { fields, notes: dropped.length ? [note] : [] };
}
