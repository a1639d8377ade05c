export type { Approval, Permit, Result } from "./answers.js";
export {
  Denied,
  DidNotHappen,
  GateError,
  Paused,
  SeamgateError,
  Ungovernable,
  Unreachable,
} from "./errors.js";
export { type Caller, type CallOptions, Gate, type GateOptions, type ToolOptions } from "./gate.js";
export type { JudgedReply, JudgedRequest, ModelReply, ModelRequest } from "./model-seams.js";
export type { Outcome } from "./settlement.js";
