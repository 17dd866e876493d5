"""What the three report examples share: the notes and the report live in the session's state."""

from common import model

from elenco import Agent, Context, call_tool

REQUEST = "Write a short report on the history of the web."


def search(query: str) -> list[str]:
    """Search the library, which has a few facts on the history of the web."""
    return ["Tim Berners-Lee proposed the web at CERN in 1989.", "The Mosaic browser came out in 1993."]


async def record_notes(ctx: Context, notes: str) -> str:
    """Keep research notes for the writer."""
    await ctx.state.append("notes", notes)
    return "Notes recorded."


async def read_notes(ctx: Context) -> str:
    """Read all the research notes."""
    return "\n".join(await ctx.state.get("notes", ["There are no notes yet."]))


async def save_report(ctx: Context, report: str) -> str:
    """Save the whole report, as Markdown, in place of any earlier draft."""
    await ctx.state.set("report", report)
    return "Report saved."


async def read_report(ctx: Context) -> str:
    """Read the latest draft of the report."""
    return await ctx.state.get("report", "There is no report yet.")


def researcher(then="Then say that the notes are ready.", last_reply="The notes are ready."):
    return Agent(
        "research",
        description="Searches a topic and records notes for the writer.",
        instructions=f"Search the topic once, and record what you find with record_notes. {then}",
        tools=[search, record_notes],
        model=model(
            call_tool("search", query="history of the web"),
            call_tool("record_notes", notes="Proposed at CERN in 1989. Mosaic followed in 1993."),
            last_reply,
        ),
    )


def writer(then="Then say that the draft is ready.", last_reply="The draft is ready."):
    return Agent(
        "write",
        description="Writes or revises the report, from the recorded notes.",
        instructions=f"Read the notes, write a short report from them, and save it with save_report. {then}",
        tools=[read_notes, save_report],
        model=model(
            call_tool("read_notes"),
            lambda prompt: call_tool("save_report", report=f"# The web\n{prompt.results[0]}"),
            last_reply,
        ),
    )


def reviewer(otherwise="If not, say what to change."):
    return Agent(
        "review",
        description="Reviews the saved report. Gives its full text if it is approved.",
        instructions=f"Read the report. If it is sound, reply 'Approved.' and its full text. {otherwise}",
        tools=[read_report],
        model=model(call_tool("read_report"), lambda prompt: f"Approved.\n{prompt.results[0]}"),
    )
