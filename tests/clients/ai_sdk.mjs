// A tool loop with the AI SDK: node ai_sdk.mjs URL MODE TASK
import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [url, mode, prompt] = process.argv.slice(2);
const server = { baseURL: `${url}/v1`, apiKey: process.env.THINKPROXY_API_KEY };
const reasoning = { forceReasoning: true, reasoningSummary: "auto" };
const setUps = {
  compatible: { model: createOpenAICompatible({ ...server, name: "thinkproxy", includeUsage: true })("rig") },
  responses: { model: createOpenAI(server)("rig"), providerOptions: { openai: reasoning } },
  "responses-unstored": { model: createOpenAI(server)("rig"), providerOptions: { openai: { ...reasoning, store: false } } },
};

const say = tool({ description: "Print a word.", inputSchema: z.object({ word: z.string() }), execute: ({ word }) => word });
const result = streamText({ ...setUps[mode], prompt, tools: { say }, stopWhen: stepCountIs(5) });
const [first] = await result.steps;
console.log(first.reasoningText ? await result.text : "No thought was shown.");
