/** The replies about a session's changes. `acphub/protocol/changes.py` defines them. */

interface Totals {
  files: number;
  added: number;
  removed: number;
}

interface ChangedFile {
  path: string;
  oldPath: string | null;
  status: "added" | "modified" | "deleted" | "renamed";
  added: number | null;
  removed: number | null;
}

interface FileChanges {
  revision: number;
  totals: Totals;
  files: ChangedFile[];
  skipped: { path: string; why: string }[];
  remarks: string[];
  turns: { turn: number; totals: Totals }[];
  undone: boolean;
}

/** Which changes a request is about. */
interface ChangesScope {
  sessionId: string;
  turn?: number;
  revision: number;
}

/** `@` marks a line about the diff, such as a hunk's header. */
interface DiffLine {
  mark: "+" | "-" | " " | "@";
  text: string;
  number: number;
}

/** A row's fields about files. */
interface Details {
  branch?: string | null;
  changes?: Totals | null;
}
