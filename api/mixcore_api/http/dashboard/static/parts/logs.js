// A job's output, as it is written.

import { pause, request } from "../api.js";
import { h } from "../dom.js";
import { card } from "./widgets.js";

const KEPT_CHARACTERS = 400_000;

export function logs(job, { signal }) {
  const text = document.createTextNode("");
  const view = h("pre.log", { tabindex: 0, role: "log", "aria-label": "Log", "aria-live": "off" }, text);
  const path = `v1/jobs/${job.id}/logs`;

  function add(chunk) {
    const following = view.scrollHeight - view.scrollTop - view.clientHeight < 40;
    text.appendData(chunk);
    text.deleteData(0, Math.max(text.length - KEPT_CHARACTERS, 0));
    if (following) view.scrollTop = view.scrollHeight;
  }

  async function follow() {
    // A browser allows six connections to a host, so a tab that is out of view gives its own up.
    const hidden = new AbortController();
    document.addEventListener("visibilitychange", () => hidden.abort(), { once: true, signal });
    const response = await request("GET", `${path}?follow=true`, { signal: AbortSignal.any([signal, hidden.signal]) });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    text.data = "";
    for (let read; !(read = await reader.read()).done; ) add(read.value);
    // The stream also ends when the API shuts down.
    await pause(1000);
    const { finished_at } = await (await request("GET", `v1/jobs/${job.id}`, { signal })).json();
    return Boolean(finished_at);
  }

  (async () => {
    while (!signal.aborted && !(await follow().catch((error) => error.status === 404))) await pause(1000);
  })();
  return card("Output of the ranks", h("a", { href: path, download: `${job.id}.log` }, "Download"), view);
}
