/** The middleware that puts a model between the two model seams. */

import { wrapLanguageModel } from "ai";
import type { Gate } from "../gate.js";
import { judgeReply } from "./after-model.js";
import { judgeRequest } from "./before-model.js";
import type { Model } from "./sdk-types.js";
import { collect, replay } from "./stream.js";

export function governModel(gate: Gate, model: Model): Model {
  if (model?.specificationVersion !== "v3") {
    throw new TypeError(
      'govern() needs the model object of an AI SDK 6 provider, such as openai("gpt-5"); for a model\'s name, use gateway(name)',
    );
  }
  return wrapLanguageModel({
    model,
    middleware: {
      specificationVersion: "v3",
      transformParams: ({ params }) => judgeRequest(gate, model.modelId, params),
      async wrapGenerate({ doGenerate }) {
        const generated = await doGenerate();
        const { content, isIntact } = await judgeReply(gate, model.modelId, generated);
        if (isIntact) return generated;
        // The body, and metadata such as log probabilities, spell out the original.
        const response = { ...generated.response, body: undefined };
        return { ...generated, content, response, providerMetadata: undefined };
      },
      async wrapStream({ doStream }) {
        const streamed = await doStream();
        const collected = await collect(streamed.stream);
        return { ...streamed, stream: replay(collected, await judgeReply(gate, model.modelId, collected)) };
      },
    },
  });
}
