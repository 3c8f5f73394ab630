"""A graph of a solver, its tool and a checker, which all use one model."""

import os
import sys

from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

os.environ["LANGSMITH_TRACING"] = "false"
model = ChatOpenAI(model="gpt-4o-mini", temperature=0)


def double(n: int) -> str:
    """Doubles."""
    return str(2 * n)


def solve(state):
    return {"messages": [model.bind_tools([double]).invoke([("system", "You solve."), *state["messages"]])]}


def check(state):
    return {"messages": [model.invoke([("system", "You check."), ("user", f"Right? {state['messages'][-1].text}")])]}


graph = StateGraph(MessagesState)
graph.add_node("solve", solve).add_node("tools", ToolNode([double])).add_node("check", check)
graph.add_edge(START, "solve").add_edge("tools", "solve").add_edge("check", END)
graph.add_conditional_edges("solve", tools_condition, {"tools": "tools", END: "check"})
print(graph.compile().invoke({"messages": [("user", sys.stdin.read())]}, {"recursion_limit": 12})["messages"][-1].text)
