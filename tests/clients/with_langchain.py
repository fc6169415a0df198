"""A tool loop with langchain-openai: python with_langchain.py URL MODE TASK"""

import os
import sys

from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI


@tool
def say(word: str) -> str:
    """Print a word."""
    return word


url, mode, task = sys.argv[1:]
model = ChatOpenAI(
    model="rig",
    base_url=f"{url}/v1",
    api_key=os.environ["THINKPROXY_API_KEY"],
    streaming=True,
    use_responses_api=mode != "chat",
    use_previous_response_id=mode == "previous-response-id",
).bind_tools([say])

messages = [HumanMessage(task)]
for _ in range(3):
    reply = model.invoke(messages)
    messages += [reply, *map(say.invoke, reply.tool_calls)]
print(reply.text)
