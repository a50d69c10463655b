// The page's data, as the Rust modules beside this folder write it.

/** A number as the text views print it, its value, and the ends of its 95% interval. */
export type Figure = [text: string, value: number, low: number, high: number];
/** One figure for each column. The first is the share, whose numbers are those of the time. */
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
  address?: string | null;
}

/** What fills the page below the tabs. */
export interface View {
  node: HTMLElement;
  /** Called once it is in the page, and whenever the address leads to it again. */
  arrive?: () => void;
  /** Called when the colours change. */
  repaint?: () => void;
}

export interface FunctionName {
  name: string;
  short: string;
  module: string;
  device: "cpu" | "gpu";
  /** Whether the profile has its code. */
  known: boolean;
}

export interface Page {
  command: string;
  facts: { label: string; value: string; note: string }[];
  job: [label: string, text: string][];
  accounts: [label: string, text: string][];
  warnings: string[];
  kernels: { name: string; notes: string[]; target: Target | null }[];
  roofline: Roofline | null;
  functions: FunctionName[];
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
  spots: Spot[];
  legend: string;
  hottest: Entry[];
}

/** The part that names files, which is never cut, and the rest. */
export type Place = [file: string, rest: string];

export interface Advice {
  cause: string;
  remedy: string;
}

export interface Found extends Advice {
  /** An index into the listing's lines. */
  line: number | null;
  address: string | null;
}

export interface Spot {
  code: string;
  place: Place;
  share: Figure | null;
  figures: string[];
  findings: Advice[];
  target: Target | null;
}

export interface Table {
  columns: Column[];
  entries: Entry[];
  omitted: number;
  legend: string;
}

export interface Entry {
  /** What names the entry, when its function does not. */
  text: string | null;
  place: Place;
  target: Target;
  cells: Cells;
  remarks?: string[];
}

export interface Calls {
  /** The nodes after the page's functions. */
  others: [module: string, name: string][];
  headings: string[];
  figures: string[][];
  nodes: Record<number, CallNode | undefined>;
  legend: string;
}

export interface CallNode {
  whole?: number;
  lists: [callers: CallList, callees: CallList];
  launched_by?: Launches[];
  launches?: Launches[];
}

export type CallList = [
  relatives: [node: number, figures: number][],
  omitted: number,
  rest: [name: string, figures: number] | null,
];

export interface Launches {
  place: string;
  operation: string | null;
  target: Target | null;
  figures: string[];
}

export interface Flame {
  names: [name: string, callNode: number | null][];
  is_pruned: boolean;
  /** Parents come first, and the first node is the root. */
  nodes: [parent: number, name: number, time: number, fn: number | null][];
}

export interface Listing {
  summary: string;
  notes: string[];
  findings: Found[];
  reasons: Record<string, string>;
  legend: string;
  columns: Column[];
  files: { path: string; note: string | null }[];
  lines: Line[];
  instructions: Instruction[];
}

export interface Costed {
  cells: Cells | null;
  /** Cycles for each execution by reason, largest first. */
  stalls?: [reason: string, cycles: number][];
  remarks?: string[];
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
  /** For each name, its kernel. */
  functions: (number | null)[];
  lanes: { title: string; spans: [start: number, duration: number, name: number][] }[];
  counters: {
    title: string;
    unit: string;
    points: [start: number, end: number, value: number][];
  }[];
}
