/**
 * Makes calls through the real SDK and its OpenAI client, for the table that every door must match.
 *
 *     node doors.js responses|chat generate|stream CONFIG
 *
 * Reads lines of {tool, args, principal, session, returns}, and prints {message, ran} for each.
 * `message` is what the model was sent or, if the SDK suspended, what the application was told.
 */

import { text } from "node:stream/consumers";
import { tool } from "ai";
import { Gate } from "seamgate";
import { govern, type Pause } from "seamgate/ai";
import { z } from "zod";
import { answered, type Mode, runAgent } from "./agent.js";
import { type Api, mockOpenAi } from "./openai.js";

const [api, mode, config] = process.argv.slice(2) as [Api, Mode, string];
const gate = new Gate({ config });

for (const line of (await text(process.stdin)).trim().split("\n")) {
  const call = JSON.parse(line);
  const openai = await mockOpenAi(api, [{ calls: [[call.tool, call.args]] }]);
  const pauses: Pause[] = [];
  let ran = false;
  const execute = () => {
    ran = true;
    return call.returns;
  };
  const governed = govern(gate.for({ principal: call.principal, session: call.session }), {
    model: openai.model,
    tools: { [call.tool]: tool({ inputSchema: z.object({ amount: z.number() }), execute }) },
    onPause: (pause) => pauses.push(pause),
  });
  const run = await runAgent(mode, governed, "Go on.");
  openai.close();
  if (run.error) throw run.error;
  // This throws unless the pause became a request of the SDK's.
  if (pauses.length > 0) answered(run);
  console.log(JSON.stringify({ message: pauses[0]?.message ?? openai.told()[0], ran }));
}
await gate.close();
