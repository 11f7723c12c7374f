// A number by round: bold up to the present, and faint beyond it.

import { byId, fixed, precise, setText, svg } from "./dom.js";

const INSET = { left: 50, right: 8, top: 10, bottom: 22 };

function tickLabel(value, span) {
  if (Math.abs(value) >= 1e5 || (value !== 0 && Math.abs(value) < 1e-3)) return value.toExponential(0);
  return value.toFixed(Math.abs(value) >= 1000 ? 0 : span >= 10 ? 1 : span >= 0.1 || Math.abs(value) >= 100 ? 2 : 3);
}

function plot(chart, run, frame, values, { floor, truth }) {
  const [left, right] = [INSET.left, chart.clientWidth - INSET.right];
  const [top, bottom] = [INSET.top, chart.clientHeight - INSET.bottom];
  const known = [...values, floor, truth].filter(Number.isFinite);
  if (!values.some(Number.isFinite))
    return chart.replaceChildren(svg("text", { x: 0, y: 30 }, "Not known for this run."));
  let [least, most] = [known.reduce((a, b) => Math.min(a, b)), known.reduce((a, b) => Math.max(a, b))];
  // Rounding error must not fill the chart.
  if (most - least < 1e-9) [least, most] = [floor ?? least - 0.5, most + 0.5];
  const x = (at) => left + ((right - left) * at) / (run.last || 1);
  const y = (value) => bottom - ((bottom - top) * (value - least)) / (most - least);
  const rule = (value, role) => svg("line", { class: role, x1: left, x2: right, y1: y(value), y2: y(value) });
  const label = (text, across, down, anchor) => svg("text", { x: across, y: down, "text-anchor": anchor }, text);
  const curve = (role, last) => {
    const points = values.slice(0, last + 1).flatMap((value, at) => (value === null ? [] : `${x(at)},${y(value)}`));
    return svg("polyline", { class: role, points: points.join(" ") });
  };
  const axis = run.kind === "passes" ? "step" : "round";
  chart.replaceChildren(
    ...[least, most].flatMap((value) => [
      rule(value, "grid"),
      label(tickLabel(value, most - least), left - 7, y(value) + 4, "end"),
    ]),
    label(run.first, left, bottom + 16, "middle"),
    label(truth === undefined ? axis : `${axis} (dashed: exact)`, (left + right) / 2, bottom + 16, "middle"),
    label(run.first + run.last, right, bottom + 16, "middle"),
    ...(truth === undefined ? [] : [rule(truth, "truth")]),
    curve("ahead", run.last),
    curve("done", frame),
    ...(Number.isFinite(values[frame])
      ? [svg("circle", { class: "now", cx: x(frame), cy: y(values[frame]), r: 5 })]
      : []),
  );
}

export function showCharts(run, frame) {
  const error = run.errors?.[frame];
  setText(byId("error"), error < 1e-12 ? fixed(error) : precise(error));
  setText(byId("energy"), fixed(run.freeEnergies[frame]));
  plot(byId("error-chart"), run, frame, run.errors ?? [], { floor: 0 });
  plot(byId("energy-chart"), run, frame, run.freeEnergies, { truth: run.exact?.freeEnergy });
}
