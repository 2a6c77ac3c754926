import { get, importsOf, remove } from "../api.js";
import { h, update } from "../dom.js";
import { bytes, count, counted, sampleCount, words } from "../format.js";
import { badge, card, destructive, empty, heading, meter, notice, progress, stats, table, when } from "../parts/widgets.js";

const LISTED = 300;

export default async function ({ root, signal, live, title }, name) {
  title(name);
  const [path, query] = [`v1/datasets/${encodeURIComponent(name)}`, new URLSearchParams({ dataset: name })];
  const erase = () => remove(path).then(() => location.replace("#/datasets"));
  const eraseOne = ({ id }) => remove(`${path}?id=${id}`).then(() => refresh());
  const refresh = await live(async () => {
    const [dataset, imports] = await Promise.all([get(path, signal), importsOf(name, signal)]);
    const { state, task, created_at } = dataset;
    update(root,
      heading(name, {
        state,
        about: [task && words(task), when(created_at), imports.length === 1 && dataset.bytes != null && `${bytes(dataset.bytes)} on disk`, h("a", { href: `#/jobs?${query}` }, "Its jobs")],
        actions: [
          destructive("Delete", "dataset", "Every import under this name goes. Trained models stay.", erase),
          state !== "failed" && [h("a.button", { href: `#/studies/new?${query}` }, "Does mixing help?"), h("a.button.primary", { href: `#/jobs/new?${query}` }, "Train")],
        ],
      }),
      { importing, failed, ready }[state](dataset, path),
      imports.length > 1 && history(imports, eraseOne));
    return state === "importing";
  }, 500);
}

function history(imports, erase) {
  const consequence = (place) => `${place ? "The other imports stay" : "New jobs will use the import before it"}. Trained models stay.`;
  return card("Imports", "New jobs use the first. The others stay until they are deleted.", table([
    ["Id", ({ id }) => h("code", id)],
    ["State", ({ state }) => badge(state)],
    ["Samples", sampleCount, "number"],
    ["On disk", (it) => bytes(it.bytes), "number"],
    ["Imported", ({ created_at }) => when(created_at), "number soft wide"],
    [h("span.unseen", "Delete"), (it, place) => destructive("Delete", "import", consequence(place), () => erase(it)), "number"],
  ], imports));
}

function importing({ progress: at }) {
  const counts = at?.total ? `${count(at.done)} of ${count(at.total)}` : null;
  return card(at ? words(at.stage) : "Waiting for a worker", counts, progress(at?.done, at?.total, "Import"));
}

const failed = ({ error }) => [
  notice(error, "bad"),
  empty("The import failed", "Correct the files and import them again, under the same name or another.", h("a.button", { href: "#/datasets" }, "Import again")),
];

function ready({ id, classes, splits, report }, path) {
  const sheet = `${path}/contact-sheet?id=${id}`;
  const { duplicates, boxes, unreadable } = report;
  return [
    h("div.card.flush", stats([
      ["Classes", count(classes.length)],
      ...Object.entries(splits).map(([split, samples]) => [`${words(split)} samples`, count(samples)]),
      boxes && ["Boxes", count(sum(Object.values(boxes.counts).flatMap(Object.values)))],
      ["Unreadable", count(Object.keys(unreadable).length)],
      duplicates && ["Copies", count(duplicates.exact + duplicates.near)],
      report.reader && ["Read as", report.reader],
    ])),
    duplicates?.across_splits > 0 && notice(`${counted(duplicates.across_splits, "picture")} turned up in more than one split, which flatters the scores.`, "warn"),
    duplicates?.conflicting_labels > 0 && notice(`${counted(duplicates.conflicting_labels, "picture")} turned up under different labels.`, "warn"),
    h("div.split.reverse",
      h("div.stack",
        card("Samples", "As training sees them", h("a", { href: sheet, target: "_blank" }, h("img.sheet", { src: sheet, alt: "A few samples of each class" }))),
        duplicates?.sets.length > 0 && copies(duplicates)),
      h("div.stack",
        card("Classes", boxes ? "Boxes in each" : null, balance(classes, (boxes ?? report).counts)),
        leftOut(report),
        report.notes.length > 0 && card("Notes", null, h("ul", report.notes.map((note) => h("li", note)))))),
  ];
}

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

function balance(classes, counts) {
  const bySplit = Object.entries(counts).map(([split, byClass]) => [split, new Map(Object.entries(byClass))]);
  const total = (label) => sum(bySplit.map(([, byClass]) => byClass.get(label) ?? 0));
  const shown = classes.slice(0, LISTED);
  const most = Math.max(...shown.map(total));
  return h("div.tall", table([
    [classes.length > LISTED ? `The first ${LISTED}` : "Class", (label) => label],
    ...bySplit.map(([split, byClass]) => [split, (label) => count(byClass.get(label) ?? 0), "number"]),
    ["", (label) => meter(total(label) / most), "gauge"],
  ], shown));
}

function copies({ exact, near, total_sets, sets }) {
  const kind = (set) => [set.exact ? "Exact" : "Near", set.across_splits && "across splits", set.conflicting_labels && "labels differ"].filter(Boolean).join(", ");
  const files = (set) => [
    set.files.map((file) => h("div", file.name, h("span.soft", ` · ${file.split} · ${file.labels.join(", ")}`))),
    set.size > set.files.length && h("div.soft", `and ${count(set.size - set.files.length)} more`),
  ];
  const hint = `${count(exact)} exact and ${count(near)} near, in ${counted(total_sets, "set")}. None was removed.`;
  return card("Copies", hint, h("div.tall", table([["Files", files, "long"], ["Kind", kind]], sets)));
}

function leftOut(report) {
  const unreadable = Object.entries(report.unreadable);
  const listed = (title, source, name) => [title, source?.[name], source?.[`${name}_names`]];
  const kinds = [
    ["Unreadable", unreadable.length, unreadable.slice(0, LISTED).map(([name, why]) => [name, h("div.soft", why)])],
    listed("Rows without a file", report, "missing"),
    listed("Without a label", report, "unlabelled"),
    listed("Not samples", report, "skipped"),
    listed("Boxes with no area", report.boxes, "no_area"),
    listed("Boxes outside their image", report.boxes, "outside"),
    listed("Boxes cut at the border", report.boxes, "clipped"),
  ].filter(([, number]) => number);
  return card("Left out", null, kinds.length
    ? h("div.folds", kinds.map(([title, number, names], place) =>
      h("details", { open: place === 0 }, h("summary", title, h("span.tally", count(number))), h("ul.tall.names", names.map((name) => h("li", name))))))
    : h("p.hint", "Nothing. Every file was read."));
}
