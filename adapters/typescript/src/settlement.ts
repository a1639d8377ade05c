/** What a tool returned or threw, as the gate is to be told it. */

import { encode } from "./encode.js";
import { DidNotHappen, messageOf } from "./errors.js";
import { stringify } from "./json.js";

export type Outcome = "done" | "error" | "did_not_happen" | "unknown";

/** The gate reads a body of 16 MiB. This leaves room for the rest of a settlement. */
const LARGEST_RESULT_BYTES = 15 * 1024 * 1024;

/**
 * Data becomes JSON, so that policies get `result.json`. The tool has run by now, so a result that
 * cannot be sent is replaced by a note: its outcome must still be recorded.
 */
export function resultText(result: unknown): string {
  let text: string;
  try {
    const encoded = encode(result === undefined ? "" : result, "result");
    text = typeof encoded === "string" ? encoded : stringify(encoded);
  } catch (error) {
    return `The tool ran, but its result is withheld: ${messageOf(error)}`;
  }
  if (Buffer.byteLength(JSON.stringify(text)) > LARGEST_RESULT_BYTES) {
    return "The tool ran, but its result is withheld: it is too large to send to the gate; ask for less";
  }
  return text;
}

/** A failure that a tool reports after running to its end. */
export class ReportedFailure extends Error {}

export function failureOf(error: unknown, didNotHappen?: (error: unknown) => boolean): [Outcome, string] {
  if (error instanceof ReportedFailure) return ["error", error.message];
  if (error instanceof DidNotHappen) return ["did_not_happen", error.message];
  const text = error instanceof Error ? `${error.name}: ${error.message}` : String(error);
  try {
    return [didNotHappen?.(error) === true ? "did_not_happen" : "unknown", text];
  } catch {
    // A test that fails on this error has not vouched for it, and the call must still be settled.
    return ["unknown", text];
  }
}
