// The marks that stand for messages, and their journeys along the edges.

import { setAttributes, svg } from "./dom.js";

const REST = 0.53; // How far along its last leg a message comes to rest.
const MOST_LEVELS = 8;
const [CHART_WIDTH, CHART_HEIGHT] = [13, 12];

class Token {
  constructor(message, legs, isRoomy) {
    this.points = legs.flat();
    this.marks = [0];
    for (const [at, [x, y]] of this.points.slice(1).entries()) {
      this.marks.push(this.marks[at] + Math.hypot(x - this.points[at][0], y - this.points[at][1]));
    }
    const lastLeg = this.marks[this.points.length - legs.at(-1).length];
    this.rest = lastLeg + REST * (this.marks.at(-1) - lastLeg);
    this.offset = isRoomy ? 12.5 : 5.5;
    this.pointer = svg("path", { class: "point", d: isRoomy ? "M8,-6L17,0L8,6z" : "M-4,-3.5L5,0L-4,3.5z" });
    this.chart = isRoomy && svg("path", { class: "level" });
    const parts = isRoomy
      ? [this.pointer, svg("circle", { class: "pad", r: 10.5 }), this.chart]
      : [svg("circle", { class: "reach", r: 7 }), this.pointer];
    this.element = svg("g", { class: "token", "data-message": message }, ...parts);
    this.move(1);
  }

  /** Go this share of the way, keeping to the right of the edge. */
  move(share) {
    const distance = share * this.rest;
    const next = Math.max(
      this.marks.findIndex((mark) => mark > distance),
      1,
    );
    const [[x, y], [toX, toY]] = [this.points[next - 1], this.points[next]];
    const [angle, along] = [Math.atan2(toY - y, toX - x), distance - this.marks[next - 1]];
    const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
    const place = `translate(${x + along * cos - this.offset * sin} ${y + along * sin + this.offset * cos})`;
    const turn = `rotate(${(angle * 180) / Math.PI})`;
    this.element.setAttribute("transform", this.chart ? place : `${place} ${turn}`);
    if (this.chart) this.pointer.setAttribute("transform", turn);
  }

  show(sent, role) {
    const isFlat = sent?.values.every((value) => Math.abs(value * sent.size - 1) < 1e-9);
    const classes = `token ${role} ${!sent ? "unsent" : isFlat ? "flat" : ""}`;
    if (classes !== this.classes) setAttributes(this.element, { class: (this.classes = classes) });
    if (!sent || !this.chart) return;
    const levels = [...sent.values].slice(0, MOST_LEVELS);
    const [width, peak] = [CHART_WIDTH / levels.length, sent.size > 2 ? Math.max(...levels) : 1];
    const bars = levels.map((level, at) => {
      const height = 0.6 + ((CHART_HEIGHT - 0.6) * level) / peak || 0;
      return `M${(at + 0.08) * width - CHART_WIDTH / 2},${CHART_HEIGHT / 2}v${-height}h${0.84 * width}v${height}z`;
    });
    this.chart.setAttribute("d", bars.join(""));
  }
}

export class Tokens {
  constructor(view) {
    this.all = new Map();
    this.layer = svg("g");
    this.moving = [];
    view.links.forEach(({ legs }, link) => {
      if (!legs.length) return;
      const back = legs.map((leg) => [...leg].reverse()).reverse();
      this.all.set(2 * link, new Token(2 * link, legs, view.isRoomy));
      this.all.set(2 * link + 1, new Token(2 * link + 1, back, view.isRoomy));
    });
    for (const token of this.all.values()) this.layer.append(token.element);
  }

  show(run, frame, chosen) {
    const inputs = new Set(chosen === null ? [] : run.inputs(chosen, frame).map((input) => input.message));
    for (const [message, token] of this.all) {
      token.show(run.message(message, frame), message === chosen ? "chosen" : inputs.has(message) ? "input" : "");
    }
  }

  /** Send the messages that this frame made. In a round, the variables' set out first and the factors' after. */
  travel(run, frame, duration) {
    this.settle();
    if (run.kind === "none" || matchMedia("(prefers-reduced-motion: reduce)").matches) return;
    const isRound = run.kind === "rounds";
    this.moving = [...this.all].filter(([message]) => isRound || message === run.order[frame - 1]);
    const began = performance.now();
    const advance = () => {
      const time = (performance.now() - began) / duration;
      if (time >= 1) return this.settle();
      for (const [message, token] of this.moving) {
        const share = Math.min(Math.max(isRound ? (time - 0.35 * (message & 1)) / 0.65 : time, 0), 1);
        token.move(share * share * (3 - 2 * share));
      }
      this.request = requestAnimationFrame(advance);
    };
    this.request = requestAnimationFrame(advance);
  }

  settle() {
    cancelAnimationFrame(this.request);
    for (const [, token] of this.moving.splice(0)) token.move(1);
  }
}
