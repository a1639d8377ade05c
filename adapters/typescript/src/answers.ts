/** The gate's answers, checked. One that lacks a part must not pass for a verdict. */

import { GateError } from "./errors.js";
import { isObject, type Json, type JsonObject } from "./json.js";

/** What became of a call. `message` is all that the model may be given. */
export type Result =
  | { readonly status: "done" | "failed" | "denied" | "unknown"; readonly message: string }
  | { readonly status: "paused"; readonly message: string; readonly approval: string };

/** Leave to run a tool once, with exactly `args`. It must then be settled. */
export interface Permit {
  readonly status: "permitted";
  readonly call: string;
  readonly attempt: number;
  readonly args: JsonObject;
  /** To be passed on to the other system. It is the same each time one effect is sent. */
  readonly idempotencyKey: string;
  /** Whom the call was asked for. It is settled for the same principal. */
  readonly principal: string | undefined;
}

/** A request for approval, as far as an agent may see it. */
export interface Approval {
  readonly id: string;
  /** `pending`, `approved`, `rejected`, `used`, `expired` or `closed`. */
  readonly status: string;
}

export function resultOf(answer: JsonObject): Result {
  const status = text(answer, "status");
  const message = text(answer, "message");
  switch (status) {
    case "paused":
      return { status, message, approval: text(answer, "approval") };
    case "done":
    case "failed":
    case "denied":
    case "unknown":
      return { status, message };
    default:
      throw invalid("status");
  }
}

export function permitOf(answer: JsonObject, principal: string | undefined): Permit {
  if (typeof answer.attempt !== "number") throw invalid("attempt");
  return {
    status: "permitted",
    call: text(answer, "call"),
    attempt: answer.attempt,
    args: object(answer, "args"),
    idempotencyKey: text(answer, "idempotency_key"),
    principal,
  };
}

export function approvalOf(answer: JsonObject): Approval {
  return { id: text(answer, "id"), status: text(answer, "status") };
}

export function text(answer: Json, name: string): string {
  const value = member(answer, name);
  if (typeof value !== "string") throw invalid(name);
  return value;
}

export function object(answer: Json, name: string): JsonObject {
  const value = member(answer, name);
  if (!isObject(value)) throw invalid(name);
  return value;
}

export function list(answer: Json, name: string): Json[] {
  const value = member(answer, name);
  if (!Array.isArray(value)) throw invalid(name);
  return value;
}

export function member(answer: Json, name: string): Json | undefined {
  return isObject(answer) ? answer[name] : undefined;
}

function invalid(name: string): GateError {
  return new GateError(
    `the answer has no valid \`${name}\`; check that the URL is that of \`seamgate serve\`, and of a matching version`,
  );
}
