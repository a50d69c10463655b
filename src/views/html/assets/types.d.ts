// The page's data, as `../data.rs` writes it.

/** A number as the text views print it, its value, and the ends of its 95% interval. */
export type Figure = [text: string, value: number, low: number, high: number];
/** One figure for each column. The first is the time, or what stands in for it. */
export type Cells = (Figure | null)[];

export interface Column {
  title: string;
  hint: string;
  /** Its title beside the code, if it is shown there and not only in the details. */
  short: string | null;
}

/** A function, and a line or an instruction in it. */
export interface Target {
  function: number;
  file?: string;
  line?: number;
  address?: string;
}

export interface Page {
  command: string;
  facts: { label: string; value: string; note: string }[];
  job: [label: string, text: string][];
  accounts: [label: string, text: string][];
  warnings: string[];
  kernels: { name: string; notes: string[]; target: Target | null }[];
  roofline: Roofline | null;
  functions: { name: string; short: string; module: string }[];
  devices: DevicePart[];
}

export interface Roofline {
  slope: { label: string; peak: number };
  roofs: { label: string; peak: number }[];
  points: {
    name: string;
    note: string;
    intensity: number;
    flops: number;
    share: number;
    target: Target | null;
  }[];
}

export interface DevicePart {
  device: "cpu" | "gpu";
  total: number;
  findings: Finding[];
  hottest: Entry[];
}

export interface Finding {
  text: string;
  remedy: string | null;
  source: string | null;
  place: string;
  share: number;
  target: Target | null;
}

export interface Table {
  columns: Column[];
  entries: Entry[];
  omitted: number;
}

export interface Entry {
  /** What names the entry, when its function does not. */
  text: string | null;
  place: string;
  target: Target;
  cells: Cells;
}

export interface Flame {
  names: string[];
  /** Parents come first, and the first node is the root. */
  nodes: [parent: number, name: number, time: number, fn: number | null][];
}

export interface Listing {
  device: number;
  summary: string;
  columns: Column[];
  time: number;
  files: { path: string; note: string | null }[];
  lines: Line[];
  instructions: Instruction[];
}

export interface Costed {
  cells: Cells | null;
  /** Cycles for each execution by reason, largest first. */
  stalls?: [reason: string, cycles: number][];
  notes?: string[];
  waits_for?: Link[];
  holds_up?: Link[];
}

export interface Link {
  address: string;
  share: number;
}

export interface Line extends Costed {
  file: number;
  number: number;
  text: string;
}

export interface Instruction extends Costed {
  address: string;
  text: string;
  /** An index into the listing's lines. */
  line: number | null;
  depth: number;
  jumps_to?: string;
  starts_loop?: string;
  /** What it waits for, when waiting is most of what it does. */
  cause?: string;
}

export interface Timeline {
  title: string;
  names: string[];
  lanes: { title: string; spans: [start: number, duration: number, name: number][] }[];
  counters: {
    title: string;
    unit: string;
    points: [start: number, end: number, value: number][];
  }[];
}
