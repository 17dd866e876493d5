"""The user's own modules reach other nodes."""

import io
import sys
import zipfile
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import pytest
from callers import joining

import elenco as e
from elenco.cluster.runtime.engines.ray import code_upload


async def test_another_node_runs_a_copy_of_the_scripts_modules(caller, cluster):
    caller.write("shop/__init__.py", "")
    caller.write("shop/greeting.txt", "hello")
    caller.write("shop/lazy.py", "from pathlib import Path\nTEXT = Path(__file__).with_name('greeting.txt')")
    caller.write(
        "helpers.py",
        """
        import threading
        import elenco as e

        LOCK = threading.Lock()

        @e.tool
        def look() -> list[str]:
            from shop import lazy
            with LOCK:
                return [lazy.TEXT.read_text(), look.function.__code__.co_filename, lazy.__file__]
        """,
    )
    program = """
        from dataclasses import dataclass
        from pydantic import BaseModel
        from helpers import look

        class Report(BaseModel):
            lines: list[str]

        @dataclass
        class Parcel:
            report: Report

        def pack() -> Parcel:
            print("packing")
            return Parcel(Report(lines=look()))

        @e.actor(labels={"zone": "z2"})
        async def far(ctx, message):
            return await ctx.step("pack", pack)

        model = e.ScriptedModel(e.call_tool("look"), lambda prompt: prompt.results[0])
        clerk = e.Agent("clerk", model=model, tools=[look], labels={"zone": "z1"})

        @e.actor(members=[far, clerk])
        async def root(ctx, message):
            return await ctx.ask(far, None), await ctx.ask(clerk, "go")

        parcel, answer = e.run_sync(root, "go", address=sys.argv[1]).output
        assert (type(parcel), type(parcel.report)) == (Parcel, Report)
        assert "hello" in answer and os.getcwd() not in answer, answer
        print(*parcel.report.lines, sep="\\n")
    """
    printed, text, *files = await caller.run(program, cluster.address, **joining())
    assert (printed, text) == ("packing", "hello")
    assert [Path(file).name for file in files] == ["helpers.py", "lazy.py"]
    # Ray's own folder holds the copy, so that it goes when the cluster's files do.
    assert all(Path(file).is_relative_to(cluster.head_node.get_session_dir_path()) for file in files)
    assert not caller.leftovers()


def test_only_small_source_and_text_files_travel(tmp_path, monkeypatch):
    sent = ["later.py", "prompt.md", "package/__init__.py", "package/deep/query.sql"]
    for name in (*sent, ".env", ".secret.json", "key.pem", "data/rows.csv", "package/.git/config.toml"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "huge.json").write_bytes(bytes(code_upload.MAX_FILE_BYTES + 1))
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])

    names = zipfile.ZipFile(io.BytesIO(code_upload.Code.collect(copy=True).archive)).namelist()
    assert sorted(name[2:] for name in names if name.startswith("0/")) == sorted(sent)
    assert not [name for name in names if name.split("/")[1] in ("elenco", "ray", "asyncio")]


def test_the_apps_folder_travels_whole_and_keeps_its_shape(tmp_path, monkeypatch):
    app, sent = tmp_path / "shop", ["prompts/deep/a.md", "logo.png", "src/later.py", "large.bin"]
    for name in (*sent, ".env", "src/__pycache__/later.pyc"):
        (app / name).parent.mkdir(parents=True, exist_ok=True)
        (app / name).write_bytes(bytes(2 * code_upload.MAX_FILE_BYTES * (name == "large.bin")))
    monkeypatch.setattr(sys, "path", [str(app / "src"), *sys.path])
    monkeypatch.setenv("ELENCO_APP_FOLDER", str(app))

    code_upload.Code.collect(copy=True).install(local=False, scratch=tmp_path)
    copy = Path(sys.path[0]).parent
    assert copy != app
    assert sorted(str(file.relative_to(copy)) for file in copy.rglob("*.*")) == sorted(sent)

    monkeypatch.setattr(code_upload, "MAX_BYTES", code_upload.MAX_FILE_BYTES)
    with pytest.raises(e.DefinitionError, match=r"over 1 MiB with large\.bin"):
        code_upload.Code.collect(copy=True)
    monkeypatch.setenv("ELENCO_APP_FOLDER", str(app / "nope"))
    with pytest.raises(e.DefinitionError, match="is not a folder"):
        code_upload.Code.collect(copy=True)


def test_a_file_that_was_imported_under_two_names_travels_under_both(tmp_path, monkeypatch):
    (file := tmp_path / "shop" / "prices.py").parent.mkdir()
    file.touch()
    for name in ("shop.prices", "prices"):
        monkeypatch.setitem(sys.modules, name, module_from_spec(spec_from_file_location(name, file)))

    names = zipfile.ZipFile(io.BytesIO(code_upload.Code.collect(copy=True).archive)).namelist()
    assert {"shop/prices.py", "prices.py"} <= {name.partition("/")[2] for name in names}
