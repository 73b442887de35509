// What the hub sends. The Python side is `web/view/` and `docs/extensions.md`.

type Status = "running" | "waiting" | "idle" | "failed" | "closed";
type Tokens = Record<"input" | "cacheRead" | "cacheWrite" | "output", number | null>;

interface Priced {
  cost?: number | null;
  unpriced?: number;
}

interface Details extends Priced {
  name: string | null;
  agent: string | null;
  peer: string | null;
  status: Status;
  tokens: Tokens | null;
  parent: string | null;
  outcome?: "done" | "failed" | "cancelled" | null;
  limit?: string | null;
  project?: string | null;
  unread?: boolean;
  archived?: boolean;
  startedBy?: string;
  forkedFrom?: string | null;
  offline?: boolean;
  share?: "list" | "read" | "control";
}

interface Row {
  sessionId: string;
  cwd: string;
  title?: string;
  updatedAt?: string;
  _meta: { acphub: Details };
}

interface Project {
  project: string;
  count: number;
  folded: boolean;
}

interface Listing<Line = Row> {
  rows: Line[];
  total: number;
  lines: number;
  waiting: Row[];
  agents: string[];
}

interface Pieces {
  first: number;
  pieces: string[];
  total: number;
  /** In a live update: no other piece has changed since the update before. */
  hasAllChanges?: boolean;
}

interface CardData {
  position: number;
  last: number;
  ended: boolean;
  html: string;
  body?: Pieces;
  isCall: boolean;
  /** Rises when the item changes, but not when it only grows. */
  revision: number;
}

interface ContextUse {
  used: number;
  size: number;
  cost?: { amount: number; currency: string };
}

interface CardWindow {
  cards: CardData[];
  start: number;
  end: number;
  target: number | null;
  /** Set if the window reaches the end of the journal, and can be followed. */
  live?: string;
  usage?: ContextUse | null;
}

type Changes =
  | { lost: true }
  | { cards: CardData[]; end: number; usage: ContextUse | null; sessionChanged: boolean };

interface Command {
  name: string;
  description: string;
  input?: { hint: string } | null;
}

interface Choice {
  value: string;
  name: string;
}

interface ConfigOption {
  id: string;
  name: string;
  type: string;
  category?: string;
  currentValue: string | boolean;
  options?: (Choice | { name: string; options: Choice[] })[];
}

interface Info {
  session: Row;
  policy: string;
  policies: string[];
  modes?: { currentModeId: string; availableModes: { id: string; name: string }[] };
  models?: { currentModelId: string; availableModels: { modelId: string; name: string }[] };
  configOptions?: ConfigOption[];
  availableCommands?: Command[];
}

interface PendingAsk {
  ask: string;
  method: string;
  params: object;
}

interface Hit {
  sessionId: string;
  title?: string;
  name?: string;
  agent?: string;
  kind: string;
  position: number;
  at?: number;
  snippet: string;
  marks: [number, number][];
}

interface Behind {
  percent: number;
  messages: boolean;
  problem?: string;
}

interface UsageRow extends Priced {
  day?: string;
  month?: string;
  model?: string;
  agent?: string;
  project?: string;
  sessionId?: string;
  title?: string;
  tokens: Tokens;
}

interface Usage {
  rows: UsageRow[];
  total: UsageRow;
  unpricedModels: (string | null)[];
  nextCursor?: string;
  behind?: Behind;
}

interface Agent {
  name: string;
  default: boolean;
  available: boolean;
}

interface QueuedTurn {
  turn: string;
  preview: string;
  held: boolean;
}

/** A method and its parameters. */
type Call = [string, object];

interface Draft {
  text: string;
  /** Their ids in `prompts/images.js`. */
  images: string[];
  /** Why it came back. */
  problem: string;
}

/** A prompt in the outbox. */
interface Outgoing {
  turn: string;
  /** Its session's id, or `NEW_SESSION` until there is one. */
  place: string;
  at: number;
  text: string;
  images: string[];
  /** In place of text and images: the prompt of the turn that ends at this position. */
  again?: number;
  /** The session to make first. `options` is its `_meta.acphub`. */
  start?: { cwd: string; options: { agent: string } };
  /** What to set in the session first. */
  settings?: Call[];
  /** The prompt's `_meta.acphub`. */
  options?: object;
  mayHaveArrived?: boolean;
  /** The hub or the peer was out of reach at the last try. */
  isDelayed?: boolean;
  isWithdrawn?: boolean;
}

type Block = { type: "text"; text: string } | { type: "image"; mimeType: string; data: string };

// Not yet in TypeScript's own library.
interface Window {
  trustedTypes?: {
    createPolicy<Rules>(name: string, rules: Rules): Rules;
  };
}
