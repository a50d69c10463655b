// A view's search box. Its words are in the address.

import { button, element, titled } from "./dom.js";
import { absence, addressOf, amend, currentAddress, link } from "./links.js";
import { profile } from "./profile.js";

const SUGGESTIONS = 4;

export class Search {
  /** @type {string[]} In lower case. */
  words = [];
  box = element("input");
  count = element("span", "faint count");
  /** Links to the functions whose names match. */
  suggestions = element("div", "suggestions");

  /**
   * @param {string} label
   * @param {() => void} onChange
   * @param {(step: number) => void} onStep Goes to the next match, or with -1 the one before.
   */
  constructor(label, onChange, onStep) {
    Object.assign(this.box, { type: "search", placeholder: `${label}   /`, ariaLabel: label });
    this.box.addEventListener("input", () => {
      amend({ search: this.box.value });
      this.read();
      onChange();
    });
    this.box.addEventListener("keydown", (event) => {
      if (event.key !== "Enter") return;
      event.preventDefault();
      onStep(event.shiftKey ? -1 : 1);
    });
    const step = (/** @type {string} */ arrow, /** @type {string} */ title, by = 1) =>
      Object.assign(
        button(arrow, () => onStep(by)),
        { title, ariaLabel: title },
      );
    this.steps = element("span", "steps", step("↑", "Previous match", -1), step("↓", "Next match"));
    this.node = element("span", "search", this.box, this.steps, this.count);
    this.count.ariaLive = "polite";
    this.read();
  }

  /** Takes the words from the address. */
  read() {
    const text = currentAddress().parameters.get("search") ?? "";
    if (this.box.value !== text) this.box.value = text;
    this.words = text.toLowerCase().match(/\S+/g) ?? [];
    this.steps.hidden = this.words.length === 0;
  }

  /** @param {string} text Without words, none matches. */
  matches(text) {
    const lower = this.words.length > 0 && text.toLowerCase();
    return lower !== false && this.words.every((word) => lower.includes(word));
  }

  /**
   * Says how many matches there are, and returns the one that a step leads to.
   * @template Match
   * @param {Match[]} all
   * @param {number} at The position of the current one, or -1.
   * @param {number} step
   * @returns {Match | undefined}
   */
  advance(all, at, step) {
    const next = (at < 0 ? Math.min(step, 0) : at + step) + all.length;
    const position = step === 0 && at < 0 ? "" : `${(next % all.length) + 1} of `;
    const count = all.length > 0 ? `${position}${all.length} found` : "none found";
    this.count.textContent = this.words.length > 0 ? count : "";
    return all[next % all.length];
  }

  /**
   * @param {"code" | "calls"} view Where the links lead.
   * @param {(index: number) => boolean} isWanted
   */
  suggest(view, isWanted) {
    const links = [];
    for (const [index, { name, short }] of profile.functions.entries()) {
      if (links.length === SUGGESTIONS || this.words.length === 0) break;
      if (!isWanted(index) || !this.matches(name)) continue;
      const label = [element("code", "", short), view === "code" && absence(index)];
      links.push(titled(link(addressOf(view, { function: index }), "", ...label), name));
    }
    const title = element("span", "faint", view === "code" ? "Code of" : "Callers of");
    this.suggestions.replaceChildren(...(links.length > 0 ? [title, ...links] : []));
  }
}
