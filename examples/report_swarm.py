"""A report by a swarm: each agent hands the conversation to the next, and nobody leads."""

from common import ask
from report_tools import REQUEST, researcher, reviewer, writer

from elenco import Swarm, call_tool

report = Swarm(
    "report",
    members=[
        researcher("Then hand off to write.", call_tool("handoff", to_agent="write", reason="Notes are in.")),
        writer("Then hand off to review.", call_tool("handoff", to_agent="review", reason="Draft is in.")),
        reviewer("If not, hand off to write, and give the changes as the reason."),
    ],
    can_handoff_to={"research": ["write"], "write": ["research", "review"], "review": ["write"]},
    restart_at_root=True,  # a new request needs new research
)

if __name__ == "__main__":
    print(ask(report, REQUEST).output)
