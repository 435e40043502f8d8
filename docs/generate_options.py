"""Writes docs/options.md from the options that the commands declare: `make docs`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from typer.main import get_command

import coordinator.cli.main
import player_node.cli.main
from collab_core.base.options import OptionGroup, flag
from collab_core.protocol.policy import Policy
from collab_core.simulation.spec import SiteOptions, Synthetic
from collab_core.tables.options import ReadOptions
from coordinator.options.connection import NodeOptions
from coordinator.options.settings import Settings, TargetOptions
from coordinator.options.sites import SourceOptions
from player_node.cli.options import ServeOptions

PAGE = Path(__file__).with_name("options.md")
_INTRODUCTION = """\
# Options

`make docs` generates this page from the commands. `COMMAND --help` shows which options each takes.
In Python and in `study.toml`, an option is spelled with underscores.
"""
_TOPICS: dict[str, list[type[OptionGroup]]] = {
    "Targets": [TargetOptions],
    "Learning": [Settings],
    "Reaching the nodes": [NodeOptions],
    "Reading a table": [ReadOptions],
    "What may leave a site": [Policy],
    "Serving a table": [ServeOptions],
    "Simulated sites": [SourceOptions, Synthetic, SiteOptions],
}


def page() -> str:
    commands = dict(_commands(get_command(coordinator.cli.main.app), "collab-pac"))
    commands |= _commands(get_command(player_node.cli.main.app), "collab-node")
    sections: dict[str, list[Any]] = {topic: [] for topic in _TOPICS}
    for name, command in commands.items():
        arguments = [p.name.upper() for p in command.params if p.param_type_name == "argument"]
        own = sections[f"`{' '.join([name, *arguments])}`\n\n{command.help}"] = []
        for option in (p for p in command.params if p.param_type_name == "option"):
            listed = sections.get(_topic_of(option), own)
            if option.name not in [other.name for other in listed]:
                listed.append(option)
    lines = [_INTRODUCTION]
    for heading, options in sections.items():
        lines += [f"## {heading}\n", *map(_line, options), *[""] * bool(options)]
    return "\n".join(lines)


def _commands(group: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


def _topic_of(option: Any) -> str:
    """The first topic that declares it. It is empty for an option of a command's own."""
    for topic, groups in _TOPICS.items():
        for declared in (its for group in groups for its in group.options().values()):
            if flag(declared.name) in option.opts and option.help.startswith(declared.help):
                return topic
    return ""


def _line(option: Any) -> str:
    usage = " ".join([option.opts[0], "" if option.is_flag else option.metavar or "NAME"]).strip()
    default = option.show_default if isinstance(option.show_default, str) else option.default
    ending = " Required." if option.required else f" Default: {default}." if default else ""
    return f"- `{usage}`: {option.help}{ending}"


if __name__ == "__main__":
    PAGE.write_text(page())
