/**
 * The two tool seams.
 *
 * The SDK can suspend a call only from `needsApproval`, and the gate may pause one before it runs
 * or hold its result afterwards. So the whole call happens there, and `execute` hands over what
 * came of it. That also leaves no permit unsettled when the SDK decides not to call `execute`.
 */

import { asSchema, jsonSchema, type Tool, type ToolExecutionOptions } from "ai";
import type { Result } from "../answers.js";
import { encode } from "../encode.js";
import { DidNotHappen, messageOf, Paused, Ungovernable } from "../errors.js";
import type { Gate, ToolFunction, ToolOptions } from "../gate.js";
import { hostedTool } from "./before-model.js";
import { callId, isResumed } from "./history.js";
import { finalOutput, outputOf, readByModel } from "./output.js";
import { sharedBy } from "./shared.js";

/** A call, or its result, that waits for a person. */
export interface Pause {
  /** Matches the `toolCall` of the SDK's `tool-approval-request`. */
  readonly toolCallId: string;
  readonly toolName: string;
  /** The id of the gate's request, which is not the SDK's `approvalId`. */
  readonly approval: string;
  readonly message: string;
}

export interface GovernToolOptions extends ToolOptions {
  /** Called before a pause becomes a `tool-approval-request`. */
  onPause?: ((pause: Pause) => unknown) | undefined;
}

/** The `needsApproval` of each governed tool. Wrapped again, it would run the tool before the outer gate was asked. */
const governedHooks = new WeakSet<object>();
const idempotencyKeys = new WeakMap<object, string>();

/** The key to pass on to the other system. Give it the second argument of the tool's `execute`. */
export function idempotencyKey(options: ToolExecutionOptions): string {
  const key = idempotencyKeys.get(options);
  if (key === undefined) {
    throw new TypeError(
      "there is an idempotency key only for the options that a governed tool's `execute` was given",
    );
  }
  return key;
}

export function governTool(
  gate: Gate,
  name: string,
  tool: Tool,
  options: GovernToolOptions,
): Tool<unknown, unknown> {
  const { execute, needsApproval, onInputAvailable, toModelOutput, outputSchema: _, ...description } = tool;
  if (tool.type === "provider") throw hostedTool(name);
  if (execute === undefined) {
    throw new Ungovernable(
      `the tool ${name} has no \`execute\`, so it would run where the gate cannot stop it; give it one`,
    );
  }
  if (typeof needsApproval === "function" && governedHooks.has(needsApproval)) {
    throw new TypeError(`the tool ${name} is already governed; give govern() the original`);
  }
  const shared = sharedBy(gate);
  const schema = asSchema(tool.inputSchema);
  const validate = async (value: unknown) =>
    (await schema.validate?.(value)) ?? { success: true as const, value };
  // The SDK gives each of a call's hooks the same input object.
  const signals = new WeakMap<object, AbortSignal | undefined>();
  const results = new WeakMap<object, Result>();

  const call = async (input: unknown, context: ToolExecutionOptions): Promise<Result> => {
    context.abortSignal?.throwIfAborted();
    // Policy judges the schema's output, so that no default or transform takes effect after it.
    const parsed = await validate(input);
    const args = parsed.success ? parsed.value : input;
    try {
      encode(args, "args");
    } catch (error) {
      // A model can cause this, as by writing 1e999, so it must not end the run.
      return { status: "failed", message: messageOf(error) };
    }
    const run: ToolFunction<object> = async (judged, permit) => {
      if (!parsed.success) throw new DidNotHappen(`invalid arguments for ${name}: ${parsed.error.message}`);
      if (context.abortSignal?.aborted) throw new DidNotHappen("the run was aborted before the tool started");
      idempotencyKeys.set(context, permit.idempotencyKey);
      const output = await finalOutput(await execute.call(tool, judged, context));
      if (toModelOutput === undefined) return output;
      return readByModel(
        await toModelOutput.call(tool, { toolCallId: context.toolCallId, input: judged, output }),
      );
    };
    const id = callId(context.messages, context.toolCallId);
    return gate.call(name, args, run, { id, didNotHappen: options.didNotHappen });
  };

  const needsOwnApproval = async (input: unknown, context: ToolExecutionOptions): Promise<boolean> => {
    if (!needsApproval) return false;
    const parsed = await validate(input);
    return parsed.success && (needsApproval === true || needsApproval.call(tool, parsed.value, context));
  };

  const governed = {
    ...description,
    // With no validator, so that the gate is the one to deny and log arguments of the wrong type.
    inputSchema: jsonSchema(async () => {
      const copy = { ...(await schema.jsonSchema) };
      shared.governedSchemas.add(copy);
      return copy;
    }),

    async onInputAvailable(event) {
      // `needsApproval` comes next, and is given no signal of its own.
      signals.set(keyOf(event.input), event.abortSignal);
      if (onInputAvailable === undefined) return;
      const parsed = await validate(event.input);
      if (parsed.success) await onInputAvailable.call(tool, { ...event, input: parsed.value });
    },

    async needsApproval(input, context) {
      const { toolCallId } = context;
      const resumed = isResumed(context.messages, toolCallId);
      if (!resumed && !shared.releasedCalls.get(toolCallId)) {
        throw new Ungovernable(
          `${name} was called by a model that is not governed; use the model that govern() returns`,
        );
      }
      if (!resumed && (await needsOwnApproval(input, context))) return true;

      const result = await call(input, { ...context, abortSignal: signals.get(keyOf(input)) });
      if (result.status !== "paused") {
        results.set(keyOf(input), result);
        // On a resume, the SDK refuses an approved call that says it needed no approval.
        return resumed;
      }
      // The SDK cannot suspend a call twice. Throwing leaves the messages fit for another resume.
      if (resumed) throw new Paused(result.message, result.approval);
      await options.onPause?.({
        toolCallId,
        toolName: name,
        approval: result.approval,
        message: result.message,
      });
      return true;
    },

    async execute(input, context) {
      const result = results.get(keyOf(input));
      results.delete(keyOf(input));
      // There is none if the application calls `execute` itself.
      return outputOf(result ?? (await call(input, { ...context })));
    },
  } as Tool<unknown, unknown>;
  governedHooks.add(governed.needsApproval as object);
  return governed;
}

/** Input that is not an object cannot be a key. Nothing is kept for it, and the gate denies it each time. */
function keyOf(input: unknown): object {
  return Object(input);
}
