"""A report by a planner, whose plan is XML. Without prompt= and parser=, the plan is a tool call."""

import re
from xml.etree import ElementTree

from common import ask, model
from report_tools import REQUEST, researcher, reviewer, writer

from elenco import Planner, PlanStep

PROMPT = """\
You plan work for these members:
{members}

Reply with a plan in this form. `after` lists the ids of the steps that must finish first.
<plan>
  <step id="1" member="NAME">What to do</step>
  <step id="2" member="NAME" after="1">What to do next</step>
</plan>

You will get the results. Once the report is approved, reply with its full text and no plan."""

PLAN = """\
<plan>
  <step id="1" member="research">Research the history of the web.</step>
  <step id="2" member="write" after="1">Write the report.</step>
  <step id="3" member="review" after="2">Review the report.</step>
</plan>"""


def parse(reply: str) -> list[PlanStep] | None:
    """None means that the reply is the answer. An exception goes back to the model, to correct."""
    if "<plan>" not in reply:
        return None
    plan = ElementTree.fromstring(reply[reply.index("<plan>") :].partition("</plan>")[0] + "</plan>")
    return [
        PlanStep(
            id=step.attrib["id"],
            member=step.attrib["member"],
            input=step.text or "",
            depends_on=re.findall(r"[^,\s]+", step.get("after", "")),
        )
        for step in plan.iter("step")
    ]


def script(prompt):
    """With a parser, the results of a plan arrive as the next user message."""
    review = re.search(r"\(review\): (.*?)\n\n", prompt.user, re.DOTALL)
    return review[1] if review else PLAN


report = Planner(
    "report", members=[researcher(), writer(), reviewer()], prompt=PROMPT, parser=parse, model=model(script)
)

if __name__ == "__main__":
    print(ask(report, REQUEST).output)
