// Calls a gateway once with each client, as its own guide does and with its default retries.
// Usage: node call.js URL MODEL. The message of each call is its name, and so is the key of its outcome.

import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { ChatOpenAI } from "@langchain/openai";
import { generateText, streamText } from "ai";
import OpenAI from "openai";

const [url, model] = process.argv.slice(2);
const [baseURL, apiKey] = [`${url}/v1`, "none"];
const vercel = createOpenAICompatible({ name: "elenco", baseURL, apiKey })(model);
const langchain = new ChatOpenAI({ model, apiKey, configuration: { baseURL } });
const { completions } = new OpenAI({ baseURL, apiKey }).chat;
const chat = (content) => ({ model, messages: [{ role: "user", content }] });

async function joined(stream, textOf) {
  let text = "";
  for await (const piece of await stream) text += textOf(piece) ?? "";
  return text;
}

const CALLS = {
  vercel: async (prompt) => (await generateText({ model: vercel, prompt })).text,
  "vercel streamed": (prompt) =>
    joined(streamText({ model: vercel, prompt, onError() {} }).fullStream, (part) => {
      if (part.type === "error") throw part.error;
      return part.type === "text-delta" ? part.text : "";
    }),
  langchain: async (prompt) => (await langchain.invoke(prompt)).content,
  "langchain streamed": (prompt) => joined(langchain.stream(prompt), (chunk) => chunk.content),
  openai: async (prompt) => (await completions.create(chat(prompt))).choices[0].message.content,
  "openai streamed": (prompt) =>
    joined(completions.create({ ...chat(prompt), stream: true }), (chunk) => chunk.choices[0]?.delta.content),
};

const outcomes = await Promise.all(Object.entries(CALLS).map(async ([name, call]) =>
  [name, await call(name).then((text) => ({ text }), (error) => ({ error: error.message }))]));
console.log(JSON.stringify(Object.fromEntries(outcomes)));
