// The library's drawing of the graph, with each frame's beliefs written into it.

import { byId, fixed, grey, setAttributes, setText, svg } from "./dom.js";
import { Tokens } from "./tokens.js";

const [LEAST_READABLE_ZOOM, MOST_FITTED_ZOOM] = [0.55, 1.6];
const STRIP_SHADES = ["#2f6db5", "#b5c8df", "#1c2733", "#8fa0b3"];

export class Stage {
  constructor(scene, view, { onState, onMessage }) {
    this.view = view;
    this.picture = new DOMParser().parseFromString(view.svg, "image/svg+xml").documentElement;
    this.picture.setAttribute("aria-hidden", "true");
    this.size = ["width", "height"].map((side) => Number(this.picture.getAttribute(side)));
    this.shapes = new Map([...this.picture.querySelectorAll("[data-key]")].map((shape) => [shape.dataset.key, shape]));
    this.tokens = new Tokens(view);
    this.picture.append(this.tokens.layer);
    this.picture.addEventListener("click", ({ target }) => {
      const [token, row] = [target.closest(".token"), target.closest(".row")];
      if (token) onMessage(Number(token.dataset.message));
      if (row)
        onState(Number(row.parentNode.dataset.key.slice(1)), [...row.parentNode.querySelectorAll(".row")].indexOf(row));
    });
    this.variables = scene.variables.map((variable, id) => this.partsOf(this.shapes.get(`v${id}`), variable));
    byId("stage").replaceChildren(this.picture);
    this.fit(LEAST_READABLE_ZOOM);
  }

  partsOf(shape, variable) {
    if (!shape) return null;
    const rows = [...shape.querySelectorAll(".row")].map((row) => ({
      row,
      bar: row.querySelector(".bar"),
      value: row.querySelector(".value"),
    }));
    const strips = rows.length
      ? []
      : variable.states
          .slice(0, 32)
          .map((_, state) =>
            svg("rect", { class: "strip", y: 8, height: 5, fill: STRIP_SHADES[state % STRIP_SHADES.length] }),
          );
    shape.append(...strips);
    const body = shape.querySelector(".body");
    return { shape, body, rows, strips, span: 1.2 * Number(body.getAttribute("rx")) };
  }

  show(run, frame, chosen) {
    const beliefs = run.beliefs(frame);
    this.variables.forEach((parts, variable) => {
      if (!parts) return;
      const [own, given] = [
        beliefs.subarray(run.starts[variable], run.starts[variable + 1]),
        run.evidence.get(variable),
      ];
      parts.shape.classList.toggle("observed", given !== undefined);
      if (parts.rows.length) this.showBars(parts, own, given);
      else if (Object.keys(run.extras.pictures).length) this.showShade(parts, own[1], given);
      else this.showStrip(parts, own);
    });
    this.picture.querySelector(".root")?.classList.remove("root");
    this.shapes.get(this.view.nodes[run.root]?.key)?.classList.add("root");
    this.tokens.show(run, frame, chosen);
  }

  showBars({ rows }, beliefs, given) {
    rows.forEach(({ row, bar, value }, state) => {
      row.classList.toggle("given", state === given);
      bar.setAttribute("width", this.view.barWidth * beliefs[state] || 0);
      setText(value, state === given ? "given" : fixed(beliefs[state]));
    });
  }

  showShade({ shape, body }, darkness, given) {
    body.style.fill = `rgb(${Array(3).fill(grey(darkness))})`;
    shape.classList.toggle("dark", darkness > 0.55);
    shape.querySelector(".name").style.fill = given === 0 ? "black" : "";
  }

  showStrip({ strips, span }, beliefs) {
    let x = -span / 2;
    strips.forEach((strip, state) => {
      const width = span * beliefs[state] || 0;
      setAttributes(strip, { x, width });
      x += width;
    });
  }

  fit(least = 0) {
    const room = byId("stage");
    const whole = Math.min((room.offsetWidth - 2) / this.size[0], (room.offsetHeight - 2) / this.size[1]);
    this.zoomTo(Math.max(Math.min(whole, MOST_FITTED_ZOOM), least), [0.5, 0.5]);
    this.refit = () => this.fit(least);
  }

  zoomBy(factor) {
    const { scrollLeft, scrollTop, clientWidth, clientHeight, scrollWidth, scrollHeight } = byId("stage");
    const centre = [(scrollLeft + clientWidth / 2) / scrollWidth, (scrollTop + clientHeight / 2) / scrollHeight];
    this.zoomTo(Math.min(Math.max(this.zoom * factor, 0.05), 4), centre);
    this.refit = null;
  }

  zoomTo(zoom, [across, down]) {
    const room = byId("stage");
    this.zoom = zoom;
    setAttributes(this.picture, { width: this.size[0] * zoom, height: this.size[1] * zoom });
    room.scrollTo(across * room.scrollWidth - room.clientWidth / 2, down * room.scrollHeight - room.clientHeight / 2);
  }

  reveal(message) {
    this.tokens.all.get(message)?.element.scrollIntoView({ block: "nearest", inline: "nearest" });
  }
}
