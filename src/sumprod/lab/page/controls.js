// The left column: a lesson's text, sliders and pictures, and the engine's settings.

import { byId, grey, html, refill } from "./dom.js";

export function showLesson(scene, onParameter) {
  document.title = `${scene.title} · sumprod lab`;
  byId("title").textContent = scene.title;
  refill(
    byId("text"),
    scene.text.map((paragraph) => html("p", {}, paragraph)),
  );
  refill(
    byId("root"),
    scene.variables.map(({ name }, variable) => new Option(name, variable)),
  );
  const sliders = scene.sliders.flatMap(({ name, label, least, most, step }) => {
    const input = html("input", { id: `slider-${name}`, type: "range", min: least, max: most, step });
    input.addEventListener("input", () => onParameter(name, input.valueAsNumber));
    return [html("label", { for: input.id }, label, html("span", { id: `value-${name}`, "aria-hidden": true })), input];
  });
  refill(byId("sliders"), sliders);
  for (const button of byId("scenes").children) button.setAttribute("aria-current", button.value === scene.name);
}

export function showSettings(settings, abilities) {
  const { rules, schedules, damps } = abilities[settings.method];
  for (const name of ["method", "rule", "schedule", "root", "damping"]) byId(name).value = settings[name];
  for (const option of byId("rule").options) option.disabled = !rules.includes(option.value);
  // Choosing the two passes, or leaving them, changes the method.
  for (const option of byId("schedule").options) {
    option.disabled = !schedules.includes(option.value) && ![option.value, settings.schedule].includes("two-passes");
  }
  byId("root").disabled = settings.schedule !== "two-passes";
  byId("damping").disabled = !damps;
  byId("damping-value").textContent = settings.damping.toFixed(2);
  for (const [name, value] of Object.entries(settings.parameters)) {
    byId(`slider-${name}`).value = byId(`value-${name}`).textContent = value;
  }
}

/** The settings after one is changed, with whatever the method cannot use put right. */
export function revised(settings, name, value, abilities) {
  const next = { ...settings, [name]: value };
  if (name === "schedule" && !abilities[next.method].schedules.includes(value)) {
    next.method = value === "two-passes" ? "exact" : "bp";
  }
  const { rules, schedules, damps } = abilities[next.method];
  if (!rules.includes(next.rule)) next.rule = rules[0];
  if (!schedules.includes(next.schedule)) next.schedule = schedules[0];
  return damps ? next : { ...next, damping: 0 };
}

function pictureOf(caption, rows) {
  const canvas = html("canvas", { width: rows[0].length, height: rows.length, role: "img", "aria-label": caption });
  const pixels = rows.flat().flatMap((darkness) => [grey(darkness), grey(darkness), grey(darkness), 255]);
  canvas.getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(pixels), canvas.width), 0, 0);
  return html("figure", {}, canvas, html("figcaption", {}, caption));
}

export function showExtras(run, frame) {
  const { facts, pictures } = run.extras;
  refill(
    byId("facts"),
    Object.entries(facts).flatMap(([term, fact]) => [html("dt", {}, term), html("dd", {}, fact)]),
  );
  const [grid] = Object.values(pictures);
  const asPicture = (beliefs) =>
    grid.map((row, down) => row.map((_, across) => beliefs[2 * (down * row.length + across) + 1]));
  const all = grid ? { ...pictures, Belief: asPicture(run.beliefs(frame)), Exact: asPicture(run.exact.beliefs) } : {};
  refill(
    byId("pictures"),
    Object.entries(all).map(([caption, rows]) => pictureOf(caption, rows)),
  );
}
