/** A tool's output, on its way to the gate and back. */

import type { Tool } from "ai";
import type { Result } from "../answers.js";
import { Denied, Paused } from "../errors.js";
import { ReportedFailure, resultText } from "../settlement.js";

/** The last value of a tool that streams. The earlier ones are never judged, so they are never shown. */
export async function finalOutput(returned: unknown): Promise<unknown> {
  if (typeof returned !== "object" || returned === null || !(Symbol.asyncIterator in returned))
    return returned;
  let last: unknown;
  for await (const output of returned as AsyncIterable<unknown>) last = output;
  return last;
}

/** What the model would read of a tool's own `toModelOutput`, since that is what policy must judge. */
export function readByModel(output: Awaited<ReturnType<NonNullable<Tool["toModelOutput"]>>>): unknown {
  switch (output.type) {
    case "text":
    case "json":
      return output.value;
    case "error-text":
    case "error-json":
      throw new ReportedFailure(resultText(output.value));
    case "execution-denied":
      throw new ReportedFailure(output.reason ?? "The tool refused to run");
    case "content":
      return output.value
        .map((part) => ("text" in part ? part.text : `[${part.type} withheld: only text can be checked]`))
        .join("\n");
  }
}

/** What `execute` gives the SDK. The model reads `message` exactly, whether it is returned or thrown. */
export function outputOf(result: Result): unknown {
  const { message } = result;
  if (result.status === "denied") throw new Denied(message);
  if (result.status === "paused") throw new Paused(message, result.approval);
  if (result.status !== "done") throw new Error(message);
  try {
    const data: unknown = JSON.parse(message);
    // Data is of more use to the application, but only if the provider will write the same bytes.
    return typeof data === "object" && data !== null && JSON.stringify(data) === message ? data : message;
  } catch {
    return message;
  }
}
