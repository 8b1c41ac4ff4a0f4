/** The messages in a rule's queue. They are a format: an upgraded agent takes over the jobs of an older one. */
export type RuleMessage = FileMessage | { burst: number } | { bringBack: number };

export interface FileMessage {
  /** Share-relative. */
  path: string;
  /** What the file looked like when the job was queued. `null`: it was gone. */
  signature: string | null;
  /** It was there before the rule, which is to leave such files alone. */
  skip?: boolean;
}

/** How the reason starts when a job waits for a file that it may not read. `--once` does not wait for those. */
export const UNREADABLE = 'waiting until it is readable';

/** The file has changed under its job. The new version gets a job of its own. */
export class Superseded extends Error {}

/** Another try has claimed the file's history since this one did. */
export class Displaced extends Error {
  constructor() {
    super('another agent has taken over');
  }
}

/** An attempt that has failed, and has been reported. */
export class AttemptFailed extends Error {}
