from support.scripts import saying

import elenco as e


def topology():
    swarm = e.Swarm("pair", members=[saying("a"), saying("end")], can_handoff_to={"end": []})
    team = e.Team("desk", model="openai:any", members=[swarm], mode="route")
    return e.Workflow("flow", steps=[e.Step("read", lambda step: 1), e.Loop([team])])


def test_a_tree():
    assert topology().to_tree().splitlines() == [
        "flow (Workflow)",
        "├── read (function) → loop",
        "└── loop (Loop)",
        "    └── desk (Team, route) → desk [at most 3 passes]",
        "        └── pair (Swarm from a)",
        "            ├── a (Agent) → end",
        "            └── end (Agent)",
    ]


def test_mermaid():
    assert [line.strip() for line in topology().to_mermaid().splitlines()] == [
        "flowchart TD",
        'subgraph n0 ["flow (Workflow)"]',
        'n1["read (function)"]',
        'subgraph n2 ["loop (Loop)"]',
        'n3["desk (Team, route)"]',
        'subgraph n4 ["pair (Swarm from a)"]',
        'n5["a (Agent)"]',
        'n6["end (Agent)"]',
        "n5 --> n6",
        "end",
        "n3 --> n4",
        "n3 -->|at most 3 passes| n3",
        "end",
        "n1 --> n2",
        "end",
    ]
