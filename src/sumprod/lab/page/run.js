// A run as the server sent it. This only looks numbers up: every one of them comes from an engine.
// Message 2k goes from the first end of link k to the second, and message 2k + 1 comes back.

function unpacked(text) {
  if (Uint8Array.fromBase64) return new Float64Array(Uint8Array.fromBase64(text).buffer);
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = letters.charCodeAt(at);
  return new Float64Array(bytes.buffer);
}

function startsOf(sizes) {
  const starts = [0];
  for (const size of sizes) starts.push(starts.at(-1) + size);
  return starts;
}

export class Run {
  constructor(scene, view, reply) {
    const { settings, first, ending, errors, freeEnergies, extras, messages, exact } = reply;
    Object.assign(this, { scene, view, settings, first, ending, errors, freeEnergies, extras, kind: messages.kind });
    this.last = freeEnergies.length - 1;
    this.starts = startsOf(scene.variables.map((variable) => variable.states.length));
    this.evidence = new Map(settings.evidence);
    this.allBeliefs = unpacked(reply.beliefs);
    this.exact = exact && { ...exact, beliefs: unpacked(exact.beliefs) };
    if (this.kind === "rounds") {
      this.stages = messages.stages;
      this.rows = [unpacked(messages.toFactors), unpacked(messages.toVariables)];
      this.linkStarts = startsOf(view.links.map((link) => scene.variables[link.scope[0]].states.length));
    } else if (this.kind === "passes") {
      this.root = messages.root;
      this.order = messages.sent.map((sent) => sent.message);
      this.sent = new Map(messages.sent.map((sent, place) => [sent.message, { ...sent, frame: place + 1 }]));
    }
  }

  beliefs(frame) {
    const width = this.starts.at(-1);
    return this.allBeliefs.subarray(frame * width, (frame + 1) * width);
  }

  /** The sender and the receiver, as places in the view's nodes. */
  ends(message) {
    const [one, other] = this.view.links[message >> 1].ends;
    return message & 1 ? [other, one] : [one, other];
  }

  title(message) {
    return this.ends(message)
      .map((node) => this.view.nodes[node].title)
      .join(" → ");
  }

  /** Its `values`, of a table with `size` entries. They lie at `cells`, if given. Null if it has not been sent. */
  message(message, frame) {
    if (this.kind === "none") return null;
    if (this.kind === "passes") {
      const sent = this.sent.get(message);
      return sent?.frame <= frame ? sent : null;
    }
    const [row, link] = [frame * this.linkStarts.at(-1), message >> 1];
    const values = this.rows[message & 1].subarray(row + this.linkStarts[link], row + this.linkStarts[link + 1]);
    return { values, size: values.length };
  }

  /** The states that name an entry of a message. The last variable changes fastest. */
  label(message, cell) {
    const states = [];
    for (const variable of [...this.view.links[message >> 1].scope].reverse()) {
      const names = this.scene.variables[variable].states;
      states.unshift(names[cell % names.length]);
      cell = Math.floor(cell / names.length);
    }
    return states.join(", ");
  }

  /** The messages that made one, each with the frame whose value was used. */
  inputs(message, frame) {
    const [sender, receiver] = this.ends(message);
    const fromFactor = this.kind === "rounds" && message & 1;
    if (!this.message(message, frame) || (fromFactor && frame === 0)) return [];
    const usesAll = this.kind === "rounds" && !fromFactor && this.settings.method !== "bp";
    const inputs = [];
    this.view.links.forEach(({ ends }, link) => {
      const side = ends.indexOf(sender);
      const other = ends[1 - side];
      if (side < 0 || (other === receiver && !usesAll)) return;
      const isOld = fromFactor && this.stages[other] >= this.stages[receiver];
      inputs.push({ message: 2 * link + 1 - side, frame: isOld ? frame - 1 : frame });
    });
    const isDamped = fromFactor && this.settings.damping && inputs.length;
    return isDamped ? [...inputs, { message, frame: frame - 1 }] : inputs;
  }
}
