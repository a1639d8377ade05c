/** The base of every error that stops an agent. */
export class SeamgateError extends Error {
  override name = "SeamgateError";
}

/** The gate gave no verdict, so nothing further ran here and nothing was released. */
export class GateError extends SeamgateError {
  override name = "GateError";
}

/** The gate could not be started or reached, or did not answer in time. Asking again may help. */
export class Unreachable extends GateError {
  override name = "Unreachable";
}

/** Policy said no. The message is the gate's own. */
export class Denied extends SeamgateError {
  override name = "Denied";
}

/** Something waits for approval at a place where the agent cannot be suspended. */
export class Paused extends SeamgateError {
  override name = "Paused";
  /** The id of the request for approval. */
  readonly approval: string;

  constructor(message: string, approval: string) {
    super(message);
    this.approval = approval;
  }
}

/** The agent is set up in a way that would bypass the gate. */
export class Ungovernable extends SeamgateError {
  override name = "Ungovernable";
}

/** Thrown by a tool that is sure it had no effect. Its budget, key and approval are given back. */
export class DidNotHappen extends Error {
  override name = "DidNotHappen";
}

/** The text of anything that was thrown. */
export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
