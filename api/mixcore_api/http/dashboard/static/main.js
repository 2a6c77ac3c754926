// Chooses the page from the address, and keeps watch on the connection.

import { Problem, closeSession, connection, get, openSession, pause } from "./api.js";
import { fill, h, update } from "./dom.js";
import compare from "./pages/compare.js";
import dataset from "./pages/dataset.js";
import datasets from "./pages/datasets.js";
import job from "./pages/job.js";
import jobForm from "./pages/job-form.js";
import jobs from "./pages/jobs.js";
import signIn from "./pages/sign-in.js";
import studies from "./pages/studies.js";
import study from "./pages/study.js";
import studyForm from "./pages/study-form.js";
import workers from "./pages/workers.js";
import { attempt, empty, notice } from "./parts/widgets.js";

const ROUTES = [
  [/^\/(?:jobs)?$/, jobs],
  [/^\/jobs\/new$/, jobForm],
  [/^\/jobs\/compare$/, compare],
  [/^\/jobs\/(\w+)(?:\/(\w+))?$/, job],
  [/^\/studies$/, studies],
  [/^\/studies\/new$/, studyForm],
  [/^\/studies\/(\w+)$/, study],
  [/^\/datasets$/, datasets],
  [/^\/datasets\/([^/]+)$/, dataset],
  [/^\/workers$/, workers],
];

const [main, nav, banner, signOut] = ["main", "nav", "#banner", "#sign-out"].map((it) => document.querySelector(it));
const status = { signedIn: null, reachable: true, workers: true };
let visit = new AbortController();

function setStatus(changes) {
  Object.assign(status, changes);
  nav.hidden = signOut.hidden = !status.signedIn;
  const down = "The API is not answering. Start it with `mixcore serve` or `docker compose up`, and this page will reconnect.";
  const idle = "No worker is up, so jobs and imports will wait. Start one with `mixcore worker`.";
  update(banner, !status.reachable ? notice(down, "bad") : status.signedIn && !status.workers && notice(idle, "warn"));
}

/** What a page is given. All that it starts ends with `signal`, when the user leaves. */
function context(signal, query) {
  const root = h("div.page");
  const fail = (error) => {
    if (signal.aborted) return;
    if (!(error instanceof Problem)) console.error(error);
    if (error.unreachable) connection.addEventListener("reachable", navigate, { signal });
    const title = error.status === 404 ? "Not found" : "This page could not load";
    const retry = error.status !== 404 && h("button", { onclick: navigate }, "Try again");
    fill(root, empty(title, error.message, retry, h("a.button", { href: "#/jobs" }, "Go to the jobs")));
  };

  /** Runs `refresh` now, and again until it returns false. Gives a way to run it out of turn. */
  async function live(refresh, ms = 2000) {
    let again = await refresh();
    const tolerate = (error) => (error.unreachable || error.status >= 500 ? true : (fail(error), false));
    let turn = Promise.resolve();
    const next = () => (turn = turn.then(async () => (again = await refresh().catch(tolerate))));
    (async () => {
      while (!signal.aborted) await pause(ms).then(() => again !== false && !signal.aborted && next());
    })();
    return next;
  }

  const title = (text) => signal.aborted || (document.title = `${text} · mixcore`);
  return { root, query, signal, live, title, fail };
}

async function navigate() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const [path, query] = (location.hash.slice(1) || "/").split(/\?(.*)/);
  const page = context(signal, new URLSearchParams(query));
  try {
    if (path === "/sign-in") return await redeem(page.query.get("code"));
    if (status.signedIn === null) setStatus({ signedIn: (await get("session", signal)).signed_in });
    const [pattern, show] = ROUTES.find(([pattern]) => pattern.test(path)) ?? [];
    if (!status.signedIn) signIn(page, restart, history.state?.spent);
    else if (!show) throw new Problem(404, { detail: "There is no page at this address." });
    else {
      const parts = path.match(pattern).slice(1).map((part) => part && decodeURIComponent(part));
      await show(page, ...parts);
    }
  } catch (error) {
    page.fail(error);
  }
  if (signal.aborted) return;
  for (const link of nav.children) {
    link.ariaCurrent = `#${path === "/" ? "/jobs" : path}`.startsWith(link.hash) ? "page" : null;
  }
  const sameTabs = document.activeElement.closest(".tabs");
  fill(main, page.root);
  if (!sameTabs) scrollTo(0, 0);
  (main.querySelector(sameTabs ? ".tabs [aria-current]" : "[autofocus]") ?? main).focus({ preventScroll: true });
}

async function redeem(code) {
  history.replaceState(null, "", "#/jobs");
  await openSession(code ?? "").catch(() => history.replaceState({ spent: true }, ""));
  await restart();
}

async function restart() {
  setStatus({ signedIn: null });
  await navigate();
  await check();
}

async function check() {
  const asked = status.signedIn ? get("v1/workers").then(({ items }) => setStatus({ workers: items.length > 0 })) : get("healthz");
  await asked.catch(() => {}); // `connection` has announced it.
}

connection.addEventListener("reachable", () => setStatus({ reachable: true }));
connection.addEventListener("unreachable", () => setStatus({ reachable: false }));
connection.addEventListener("signed-out", () => status.signedIn && restart());
signOut.onclick = attempt(async () => {
  visit.abort();
  history.replaceState(null, "");
  await closeSession().finally(restart);
});
addEventListener("hashchange", navigate);
// A file dropped beside its target would replace the page.
for (const name of ["dragover", "drop"]) addEventListener(name, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());

await restart();
for (;;) await pause(3000).then(check);
