// plotly, loaded with the first chart and dressed in the page's colours.

import { fill, h } from "../dom.js";
import { isShare, words } from "../format.js";

const COLOURS = ["#4a78e8", "#e8930c", "#16a57c", "#d05a9c", "#8a6fe0", "#dd5a32", "#8f9a27", "#22a6c4"];
export const colour = (place) => COLOURS[place % COLOURS.length];
export const GREY = "#8a94a3";

let loading;
const plotly = () =>
  (loading ??= new Promise((resolve, reject) => {
    const onerror = () => ((loading = null), reject(new Error("The charts did not load. Reload the page.")));
    document.head.append(h("script", { src: "static/vendor/plotly.min.js", onload: () => resolve(window.Plotly), onerror }));
  }));

/** plotly reads tags and entities in every label, and `%{...}` in a hover's template. */
export const literal = (text) => text.replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`);

function dress({ xaxis, yaxis, ...layout }) {
  const style = getComputedStyle(document.body);
  const [soft, rule, ink, paper] = ["--soft", "--faint", "--ink", "--paper"].map((name) => style.getPropertyValue(name));
  const axis = { gridcolor: rule, zeroline: false, ticks: "", automargin: true, fixedrange: true, ticklabelstandoff: 6 };
  return {
    font: { family: style.fontFamily, size: 11, color: soft },
    hoverlabel: { bgcolor: paper, bordercolor: rule, font: { color: ink, size: 12 }, namelength: -1 },
    margin: { l: 44, r: 8, t: 8, b: 36 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    xaxis: { ...axis, showgrid: false, ...xaxis },
    yaxis: { ...axis, ...yaxis },
    ...layout,
  };
}

/** An element, with a `draw(traces, layout)` that can be called before it is on the page. */
export function chart(label, signal) {
  const element = h("div.chart", { role: "img", "aria-label": label });
  let figure;
  async function render() {
    try {
      const Plotly = await plotly();
      const { clientWidth: width, clientHeight: height } = element;
      if (!figure || !width || signal.aborted) return;
      await Plotly.react(element, figure.traces, { ...dress(figure.layout), width, height }, { displayModeBar: false });
    } catch (error) {
      fill(element, h("p.hint", error.message));
    }
  }
  const resizes = new ResizeObserver(render);
  resizes.observe(element);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render, { signal });
  signal.addEventListener("abort", () => resizes.disconnect());
  return Object.assign(element, { draw: (traces, layout) => ((figure = { traces, layout }), render()) });
}

export const swatch = (color) => h("span.swatch", { style: `background: ${color}` });

/**
 * A grid of charts by epoch. `draw` takes, for each measure, lines of `{ name, color, x, y }`.
 * A measure with no points gets no chart.
 */
export function curves(signal) {
  const element = h("div.charts");
  const panels = new Map();

  function draw(measures, epochs) {
    Object.entries(measures).forEach(([name, all], order) => {
      const lines = all.filter(({ y }) => y.some((value) => value != null));
      if (!lines.length) return;
      if (!panels.has(name)) {
        const [plot, legend] = [chart(`${words(name)} by epoch`, signal), h("p.legend")];
        panels.set(name, { plot, legend });
        element.append(h("section.card", { style: `order: ${order}` }, h("header", h("h2", words(name)), legend), plot));
      }
      const { plot, legend } = panels.get(name);
      fill(legend, lines.filter((line) => line.legend).map((line) => h("span", swatch(line.color), line.name)));
      const last = epochs ?? Math.max(...lines.map(({ x }) => x.at(-1)));
      const first = epochs ? 0 : 1 - last * 0.02;
      plot.draw(lines.map(trace), {
        hovermode: "x unified",
        xaxis: { title: { text: "Epoch", standoff: 6 }, range: [first, last * 1.02], dtick: last <= 10 ? 1 : undefined, hoverformat: ".4~g", spikethickness: 1, spikecolor: GREY, spikedash: "solid" },
        yaxis: isShare(name) ? { tickformat: ".1~%", hoverformat: ".1%" } : { hoverformat: ",.4~r", rangemode: /loss/.test(name) ? "normal" : "tozero" },
      });
    });
  }
  return Object.assign(element, { draw });
}

const trace = ({ name, color, x, y, thin }) => ({
  x,
  y,
  name: literal(name.length > 40 ? `${name.slice(0, 39)}…` : name),
  mode: x.length > 30 || (thin && x.length > 1) ? "lines" : "lines+markers",
  line: { color, width: thin ? 1.25 : 2 },
  marker: { size: 5 },
});

/** One measure of a job's metrics, against epochs. */
export function series(job, rows, name) {
  const perEpoch = job.progress ? job.progress.steps / job.progress.epochs : null;
  return { x: rows.map((row) => (perEpoch ? row.step / perEpoch : row.epoch)), y: rows.map((row) => row[name] ?? null) };
}
