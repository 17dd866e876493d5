"""A report by an orchestrator: one agent has the others as its tools."""

from common import ask, model
from report_tools import REQUEST, researcher, reviewer, writer

from elenco import Agent, call_tool

report = Agent(
    "report",
    instructions=(
        "Produce the report by calling research, write and review, one at a time and in that order. "
        "If the review asks for changes, pass them to write and review again. "
        "Answer with the full text of the approved report."
    ),
    tools=[researcher(), writer(), reviewer()],
    model=model(
        lambda prompt: call_tool("research", task=prompt.user),
        call_tool("write", task="Write the report."),
        call_tool("review", task="Review the report."),
        lambda prompt: prompt.results[-1],
    ),
)

if __name__ == "__main__":
    print(ask(report, REQUEST).output)
