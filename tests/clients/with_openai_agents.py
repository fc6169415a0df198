"""A tool loop with the OpenAI Agents SDK: python with_openai_agents.py URL MODE TASK"""

import os
import sys

from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner, function_tool
from openai import AsyncOpenAI


@function_tool
def say(word: str) -> str:
    """Print a word."""
    return word


url, mode, task = sys.argv[1:]
client = AsyncOpenAI(base_url=f"{url}/v1", api_key=os.environ["THINKPROXY_API_KEY"])
model = (OpenAIChatCompletionsModel if mode == "chat" else OpenAIResponsesModel)("rig", client)
agent = Agent(name="printer", instructions="Be brief.", model=model, tools=[say])
print(Runner.run_sync(agent, task, auto_previous_response_id=mode == "previous-response-id").final_output)
