"""Writes the files that come from the declarations of plugins and rules: generate.py FOLDER."""

import difflib
import json
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

INTRODUCTION = """# Options

Generated from the plugins' own declarations by `./dev lint --fix`. `looptap plugins NAME` prints
the same for any plugin, yours too. [Configuration](configuration.md) says where each block goes.
"""
RULES_INTRODUCTION = """# Rules

Generated from the rules' own declarations by `./dev lint --fix`. `looptap explain ID` prints
the same for any rule, yours too. Each has a wrong loop (`-`) and a right one (`+`). Its options go
under `checks.rules.ID`. [Reports and findings](findings.md) says how to select and ignore rules.
"""
HOST_OPTIONS = ("enabled", "ranks", "full_steps_only", "queue_size", "when_full")


def looptap(*arguments: str) -> str:
    return subprocess.check_output(["looptap", *arguments], text=True)


def table(options: list[dict[str, Any]]) -> str:
    rows = ["| Option | Default | Takes | Meaning |", "|---|---|---|---|"]
    for option in options:
        default = f"`{json.dumps(option['default'])}`" if "default" in option else "required"
        rows.append(f"| `{option['name']}` | {default} | {option['takes']} | {option['help']} |")
    return "\n".join(rows) + "\n"


def is_its_own(option: dict[str, Any]) -> bool:
    has_own_ranks = option["name"] == "ranks" and option["default"] is not None
    return has_own_ranks or option["name"] not in HOST_OPTIONS


def options_page(plugins: list[dict[str, Any]]) -> str:
    examples = [plugin for plugin in plugins if plugin["name"] in ("json", "health")]
    options = {option["name"]: option for plugin in examples for option in plugin["options"]}
    sections = [
        INTRODUCTION,
        "## Common options\n",
        "Every plugin takes `enabled`, and all but schedules `ranks`. Hooks and callbacks take\n"
        "`full_steps_only`, and trace handlers the other two. All three kinds also take a\n"
        "`schedule` of their own.\n",
        table([options[name] for name in HOST_OPTIONS]),
    ]
    for plugin in plugins:
        is_flat = plugin["options"][0]["name"].startswith(plugin["name"] + "_")
        kind = "Keys of `profiler:`" if is_flat else plugin["kind"].replace("_", " ").capitalize()
        sections += [
            f"## `{plugin['name']}`\n",
            f"{kind}. {plugin['summary']}\n",
            table([option for option in plugin["options"] if is_its_own(option)]),
        ]
    return "\n".join(sections)


def rules_page(rules: list[dict[str, Any]]) -> str:
    rows = [
        f"| [`{r['id']}`](#{r['id']}) | {r['group']} | {r['severity']} | {r['summary']} |"
        for r in rules
    ]
    sections = [
        RULES_INTRODUCTION,
        "| Rule | Group | Severity | Says |\n|---|---|---|---|",
        *rows,
        "",
    ]
    for rule in rules:
        recorders = [f"`{need['recorder']}`" for need in rule["needs"] if need["recorder"]]
        source = f" Its facts come from {' and '.join(recorders)}." if recorders else ""
        changes = difflib.ndiff(rule["wrong"].splitlines(), rule["right"].splitlines())
        sections += [
            f"## `{rule['id']}`\n",
            textwrap.fill(rule["explanation"] + source, 120) + "\n",
            "```diff",
            *(line for line in changes if not line.startswith("?")),
            "```\n",
        ]
        if rule["options"]:
            sections.append(table(rule["options"]))
    return "\n".join(sections)


def main(folder: Path) -> None:
    files = {
        "schemas/config.schema.json": looptap("schema"),
        "docs/options.md": options_page(json.loads(looptap("plugins", "--json"))),
        "docs/rules.md": rules_page(json.loads(looptap("explain", "--json"))),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
