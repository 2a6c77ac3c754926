// Calls to the API. Paths are relative, so a proxy may serve the dashboard under a prefix.

/** Says `reachable`, `unreachable` and `signed-out`. */
export const connection = new EventTarget();
const announce = (what) => connection.dispatchEvent(new Event(what));

// Every port of this host is sent the cookie, but only this one can read the key that it needs.
const KEY = "Mixcore-Session-Key";
export const credentials = () => ({ [KEY]: localStorage.getItem(KEY) ?? "" });

export class Problem extends Error {
  constructor(status, body) {
    super(body?.detail ?? (status ? `The server answered ${status}. Try again.` : "The API is not answering. Try again once it is back."));
    this.status = status;
    this.errors = body?.errors ?? {};
    // A proxy answers for an API that is down, but not with a problem document.
    this.unreachable = !status || (status >= 502 && !body?.detail);
  }
}

function refusal(path, status, body) {
  const problem = new Problem(status, body);
  if (problem.unreachable) announce("unreachable");
  if (status === 401 && path !== "session") announce("signed-out");
  return problem;
}

export async function request(method, path, { body, signal, headers } = {}) {
  const json = body && !(body instanceof FormData);
  const response = await fetch(path, {
    method,
    signal,
    body: json ? JSON.stringify(body) : body,
    headers: { Accept: "application/json", ...credentials(), ...(json && { "Content-Type": "application/json" }), ...headers },
  }).catch((error) => {
    throw signal?.aborted ? error : refusal(path, 0);
  });
  if (!response.ok) throw refusal(path, response.status, await response.json().catch(() => null));
  announce("reachable");
  return response;
}

export const get = async (path, signal) => (await request("GET", path, { signal })).json();
export const post = async (path, body, options) => (await request("POST", path, { body, ...options })).json();
export const remove = (path) => request("DELETE", path);

export const openSession = async (secret) => localStorage.setItem(KEY, (await post("session", { secret })).key);
export const closeSession = () => remove("session").then(() => localStorage.removeItem(KEY));

const tickets = new Map();

/** Gives `use` the address at which a link or an image can read `path`: at once, if it is known. */
export function withTicket(path, use) {
  const name = `${localStorage.getItem(KEY)} ${path}`;
  if (!tickets.has(name)) {
    const asked = post("session/tickets", { url: `/${path}` }).then(
      ({ ticket }) => (asked.url = `${path}${path.includes("?") ? "&" : "?"}ticket=${ticket}`),
      (problem) => (tickets.delete(name), Promise.reject(problem)));
    tickets.set(name, asked);
  }
  const asked = tickets.get(name);
  if (asked.url) use(asked.url);
  else asked.then(use, ({ status }) => (!status || status === 429 || status >= 500) && pause(2000).then(() => withTicket(path, use)));
}

/** The first `count` items of a list, and whether it has more. */
export async function list(path, signal, count = Infinity, filters = {}) {
  const items = [];
  let cursor = "";
  do {
    const query = new URLSearchParams({ ...filters, cursor, limit: Math.min(count - items.length, 1000) });
    const page = await get(`${path}?${query}`, signal);
    items.push(...page.items);
    cursor = page.next;
  } while (cursor && items.length < count);
  return { items, more: Boolean(cursor) };
}

/** A dataset's imports, newest first. One that was deleted has none. */
export const importsOf = (name, signal) =>
  list(`v1/datasets/${encodeURIComponent(name)}/imports`, signal).then(({ items }) => items, (problem) => (problem.status === 404 ? [] : Promise.reject(problem)));

/** A `post` that starts one thing, however often the same body is sent. */
export function submitter(path) {
  let last, key;
  return (body) => {
    if (last !== (last = JSON.stringify(body))) key = crypto.getRandomValues(new Uint32Array(4)).join("-");
    return post(path, body, { headers: { "Idempotency-Key": key } });
  };
}

/** fetch cannot tell how much of a body it has sent. */
export function upload(path, file, onprogress, signal) {
  return new Promise((resolve, reject) => {
    const call = Object.assign(new XMLHttpRequest(), { responseType: "json" });
    call.open("PUT", path);
    call.setRequestHeader(KEY, credentials()[KEY]);
    call.upload.onprogress = (event) => onprogress(event.loaded);
    call.onabort = () => reject(signal.reason);
    call.onload = call.onerror = () =>
      call.status === 202 ? resolve(call.response) : reject(refusal(path, call.status, call.response));
    signal.addEventListener("abort", () => call.abort());
    call.send(file);
  });
}

/** Resolves after `ms`, once the tab is on view. */
export async function pause(ms) {
  await new Promise((resolve) => setTimeout(resolve, ms));
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}
