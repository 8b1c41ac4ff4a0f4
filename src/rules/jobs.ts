import { PathlockError } from '../support/errors.js';

/** The messages in a rule's queue. They are a format: an upgraded agent takes over the jobs of an older one. */
export type RuleMessage = FileMessage | LineMessage | { burst: number } | BringBackMessage;

/** For a group of an ordered rule. */
export interface LineMessage {
  line: string;
}

export interface FileMessage {
  /** Share-relative. */
  path: string;
  /** What the file looked like when the job was queued. `null`: it was gone. */
  signature: string | null;
  /** It was there before the rule, which is to leave such files alone. */
  skip?: boolean;
}

export interface BringBackMessage {
  /** The id of a set-aside file. */
  bringBack: number;
  /** The attempts that set it and later deliveries of its name aside. A file that fails again has another attempt. */
  attempts?: string[];
  /** Even if it has been dismissed, or a later delivery has succeeded. */
  force?: boolean;
}

/** Attempts beyond a rule's own, for crashes of agents and for trouble in moving a finished file. */
export const SPARE_ATTEMPTS = 5;

/** How the reason starts when a job waits for something that may take long. It is logged, and `--once` does not wait. */
export const WAITING = 'waiting until';

/** The file has changed under its job. The new version gets a job of its own. */
export class Superseded extends Error {}

/** Another try has claimed the file's history since this one did. */
export class Displaced extends Error {
  constructor() {
    super('another agent has taken over');
  }
}

/** An operator has ended the job. It fails, with no further attempt. */
export class Cancelled extends Error {}

/** An attempt that has failed, and has been reported. */
export class AttemptFailed extends Error {}

/** A file that cannot be merged as it is, such as a table with other columns. Trying again cannot help. */
export class UnfitFile extends PathlockError {
  constructor(message: string, hint: string) {
    super('INVALID_CONTENT', message, { hint });
  }
}
