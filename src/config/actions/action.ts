/** `key` is where it was typed. */
export type Program = { key: string } & ({ argv: string[] } | { module: string });

/** What the rest of pathlock needs to know of an action, whatever its kind. */
export interface ActionTraits {
  /** What `config check` calls it. It is part of the rule's fingerprint, and so must stay as it is. */
  name: string;
  program: Program | undefined;
  /** The file that it writes, as a path template. */
  place: string | undefined;
  /** Its other settings that change a result. Hosts that differ in them are reported. */
  resultSettings: unknown[];
  /** It runs for the watched folder as a whole, once that has been quiet for `quietForMs`. */
  isForFolder: boolean;
  quietForMs: number;
  /** It has no effect but its commit, so it need not wait for an earlier holder's program to be stopped. */
  isFenced: boolean;
  /** It can simply be done again when nobody can tell whether its commit has landed. */
  isRepeatable: boolean;
  /** What its program makes goes into the share. */
  publishes: boolean;
  rewritesInput: boolean;
  /** Its program writes to `{output}`. */
  hasScratchOutput: boolean;
  /** The cure when its program keeps changing the file that it is given. */
  ownChangeHint: string;
  /** Completes "would ..." for a dry run, which fills in `{command}` and `{place}`. */
  description: string;
}

/** These make absolute what a rule gives relative to its config file. */
export interface Resolvers {
  place: (given: string) => string;
  program: (key: string, given: string[] | { module: string }) => Program;
}

export const USE_UPDATE = 'To rewrite a file, use update. If it is an upload that pauses, raise ready.stableFor.';
