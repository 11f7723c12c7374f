// Each state's belief beside its exact value. Each row is a button that observes the state.

import { byId, fixed, html, refill, setText } from "./dom.js";

export class Beliefs {
  constructor(scene, onState, isFixed) {
    this.rows = [];
    const sections = scene.variables.map(({ name, states }, variable) => {
      const section = html("section", { role: "group", "aria-label": name }, html("h3", {}, name));
      states.forEach((label, state) => {
        const [fill, tick] = [html("span", { class: "fill" }), html("span", { class: "tick" })];
        const [belief, exact] = [html("span", { class: "belief" }), html("span", { class: "exact" })];
        const meter = html("span", { class: "meter" }, fill, tick);
        const button = html(
          "button",
          { class: "state" },
          html("span", { class: "label" }, label),
          meter,
          belief,
          exact,
        );
        button.disabled = isFixed;
        button.addEventListener("click", () => onState(variable, state));
        this.rows.push({ variable, state, button, fill, tick, belief, exact });
        section.append(button);
      });
      return section;
    });
    refill(byId("beliefs"), sections);
    this.isFixed = isFixed;
  }

  /** What stays the same through a run. */
  showRun(run) {
    this.rows.forEach(({ variable, state, button, tick, exact }, slot) => {
      button.setAttribute("aria-pressed", run.evidence.get(variable) === state);
      button.classList.toggle("best", run.exact?.best?.[variable] === state);
      tick.hidden = !run.exact;
      tick.style.left = `${100 * (run.exact?.beliefs[slot] ?? 0)}%`;
      setText(exact, fixed(run.exact?.beliefs[slot]));
    });
    const notes = [
      this.isFixed ? "" : "Click a state to observe it, and again to let go.",
      run.settings.rule === "max" ? "These are max-marginals, scaled to sum to one." : "",
      run.exact?.best ? "★ marks the best assignment." : "",
      run.exact ? "" : "Exact answers would cost too much on this model.",
    ];
    byId("beliefs-note").textContent = notes.join(" ");
    byId("clear").hidden = this.isFixed;
    byId("clear").setAttribute("aria-disabled", !run.evidence.size);
  }

  show(run, frame) {
    const beliefs = run.beliefs(frame);
    this.rows.forEach((row, slot) => {
      const text = fixed(beliefs[slot]);
      if (text === row.text) return;
      row.belief.textContent = row.text = text;
      row.fill.style.transform = `scaleX(${beliefs[slot] || 0})`;
    });
  }
}
