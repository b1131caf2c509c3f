"""The tools with which an agent loads skills."""

import asyncio
import json
from collections.abc import Set
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from perdure.activities.runtime.context import ActivityContext
from perdure.core.tools import ToolOutput, ToolSpec
from perdure.graph.config.skills import SKILLS_DIRECTORY, Skill, SkillsConfig, read_skill_text
from perdure.wire.nodes.agent import ACTIVATE_SKILL, Tool, ToolBinding


def _build_skill_tool(name: str, description: str, **parameter_descriptions: str) -> Tool:
    parameters: dict[str, JsonValue] = {
        "type": "object",
        "properties": {
            key: {"type": "string", "description": text}
            for key, text in parameter_descriptions.items()
        },
        "required": list(parameter_descriptions),
    }
    spec = ToolSpec(name=name, description=description, parameters=parameters)
    return Tool(spec=spec, binding=ToolBinding(name=name, kind="skill", read_only=True))


SKILL_TOOLS = (
    _build_skill_tool(
        ACTIVATE_SKILL,
        "Get the instructions of a skill, before you use it.",
        skill_name="A name from <available_skills>.",
    ),
    _build_skill_tool(
        "read_skill_file",
        "Open a text file that belongs to a skill which you have activated.",
        skill_name="The skill.",
        relative_path="The file, from the skill's own folder.",
    ),
)


def select_usable_skills(
    skills: SkillsConfig, project: Path, tool_names: Set[str]
) -> tuple[list[Skill], list[str]]:
    """Return the skills that an agent with `tool_names` can use, and why each other is skipped."""
    loaded_skills, skip_reasons = skills.load_skills(project)
    usable_skills = []
    for skill in loaded_skills:
        if skill.allowed_tools and tool_names.isdisjoint(skill.allowed_tools):
            required_tools = ", ".join(skill.allowed_tools)
            skip_reasons.append(
                f"the skill {skill.name} is skipped: it needs one of the tools {required_tools}"
            )
        else:
            usable_skills.append(skill)
    return usable_skills, skip_reasons


async def read_skill_file(context: ActivityContext, arguments: dict[str, Any]) -> ToolOutput:
    """Run the `read_skill_file` tool. `ToolCallValidator` has already checked `skill_name`."""
    skill_name, relative_path = (
        str(arguments["skill_name"]),
        str(arguments.get("relative_path", "")),
    )
    try:
        content = await asyncio.to_thread(
            _read_skill_text,
            context.project_directory / SKILLS_DIRECTORY / skill_name,
            relative_path,
        )
    except (OSError, ValueError) as error:
        return ToolOutput(
            text=f"cannot read '{relative_path[:200]}': {error}"[:1000], is_error=True
        )
    path = str(SKILLS_DIRECTORY / skill_name / relative_path)
    result = {
        "skill_name": skill_name,
        "path": path,
        "relative_path": relative_path,
        "content": content,
    }
    text = context.secrets.redact(json.dumps(result, ensure_ascii=False))
    return ToolOutput(text=await context.store.put_text(text))


def _read_skill_text(skill_directory: Path, relative_path: str) -> str:
    path = (skill_directory / relative_path).resolve()
    if not path.is_relative_to(skill_directory.resolve()):
        raise ValueError("it is outside the skill's folder")
    if not path.is_file():
        raise ValueError("the skill has no such file")
    return read_skill_text(path)
