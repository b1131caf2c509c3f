"""Validates the tool calls of a response, and tracks the active skills."""

import json
from collections.abc import Iterable
from copy import replace
from hashlib import sha256
from typing import Any
from xml.sax.saxutils import escape

from perdure.activities.models.conversation import TranscriptEntry, join_paragraphs
from perdure.graph.config.base import format_unknown_name_error
from perdure.graph.config.skills import SKILLS_DIRECTORY, Skill
from perdure.wire.nodes.agent import ACTIVATE_SKILL, ToolBinding, ToolCall, ToolSet

_SKILL_INSTRUCTIONS = (
    "The skills below are instructions for particular kinds of work. If one suits the task, call "
    "activate_skill first and then follow it. Open the files that it mentions with "
    "read_skill_file. Do not say that you used a skill which you did not activate."
)


class InvalidToolCallError(Exception):
    """A tool call is invalid. The message is returned to the model as the call's result."""


def parse_arguments(text: str) -> dict[str, Any]:
    """Parse the JSON arguments of a tool call. A blank `text` is an empty object.

    Raises:
        InvalidToolCallError: `text` is not a JSON object.
    """
    try:
        arguments = json.loads(text) if text.strip() else {}
    except (ValueError, RecursionError) as error:
        raise InvalidToolCallError(
            f"the arguments are not valid JSON ({error}): {text[:200]}"
        ) from None
    if not isinstance(arguments, dict):
        raise InvalidToolCallError(f"the arguments must be a JSON object, not: {text[:200]}")
    return arguments


def sanitize_tool_call(call: ToolCall) -> ToolCall:
    """Replace malformed arguments by `{}`: servers reject a conversation that contains them."""
    try:
        return call if parse_arguments(call.arguments) else replace(call, arguments="{}")
    except InvalidToolCallError:
        return replace(call, arguments="{}")


def assign_call_ids(calls: Iterable[ToolCall], salt: str) -> list[ToolCall]:
    """Replace each missing or duplicate call id by one derived from `salt`."""
    calls_by_id: dict[str, ToolCall] = {}
    for index, call in enumerate(calls):
        if not call.id or call.id in calls_by_id:
            call = replace(call, id=f"call_{sha256(f'{salt}{index}'.encode()).hexdigest()[:24]}")
        calls_by_id[call.id] = call
    return list(calls_by_id.values())


class ToolCallValidator:
    """Derives the active skills from the transcript, so they survive a worker restart."""

    def __init__(self, tool_set: ToolSet, transcript: Iterable[TranscriptEntry]) -> None:
        self.tool_set = tool_set
        self.bindings = {tool.spec.name: tool.binding for tool in tool_set.tools}
        self.skills = {skill.name: skill for skill in tool_set.skills}
        self.active_skills: list[Skill] = []
        for call in (call for entry in transcript for call in entry.detail.calls):
            if self.skills and call.name == ACTIVATE_SKILL:
                name = parse_arguments(call.arguments).get("skill_name")
                self.active_skills += [skill for skill in tool_set.skills if skill.name == name]

    def validate_call(self, call: ToolCall) -> ToolBinding | str:
        """Check `call` against the tool set and the active skill.

        Returns:
            The binding with which to run the call, or its result if it only activates a skill.

        Raises:
            InvalidToolCallError: The tool or skill is unknown or not allowed, or the arguments
                are not a JSON object.
        """
        if call.name not in self.bindings:
            raise InvalidToolCallError(
                format_unknown_name_error("tool", call.name[:100], self.bindings)
            )
        binding, arguments = self.bindings[call.name], parse_arguments(call.arguments)
        if binding.kind != "skill":
            allowed_tools = self.active_skills[-1].allowed_tools if self.active_skills else ()
            if allowed_tools and binding.name not in allowed_tools:
                skill_name = self.active_skills[-1].name
                raise InvalidToolCallError(
                    f"the skill '{skill_name}' allows only: {', '.join(allowed_tools)}"
                )
            return binding
        name = str(arguments.get("skill_name"))
        if name not in self.skills:
            raise InvalidToolCallError(format_unknown_name_error("skill", name[:100], self.skills))
        if call.name == ACTIVATE_SKILL:
            return self._activate_skill(self.skills[name])
        if self.skills[name] not in self.active_skills:
            raise InvalidToolCallError(
                f"call {ACTIVATE_SKILL} for '{name}' before reading its files"
            )
        return binding

    def _activate_skill(self, skill: Skill) -> str:
        self.active_skills.append(skill)
        result = {
            "skill_name": skill.name,
            "path": _get_skill_path(skill),
            "instructions": skill.instructions,
            "allowed_tools": skill.allowed_tools,
        }
        return json.dumps(result, ensure_ascii=False)

    def build_skills_prompt(self) -> str:
        """Return the section of the system prompt that lists the available and active skills."""
        if not self.skills:
            reasons = "\n".join(f"- {reason}" for reason in self.tool_set.skipped_skills[:5])
            return reasons and f"No skill is available to you, so do not claim one:\n{reasons}"
        listing = "\n".join(map(_format_skill, self.tool_set.skills))
        return join_paragraphs(
            _SKILL_INSTRUCTIONS,
            f"<available_skills>\n{listing}\n</available_skills>",
            *(
                f"You have activated the skill '{skill.name}':\n{skill.instructions}"
                for skill in dict.fromkeys(self.active_skills)
            ),
        )


def _get_skill_path(skill: Skill) -> str:
    return f"{SKILLS_DIRECTORY / skill.name}/SKILL.md"


def _format_skill(skill: Skill) -> str:
    fields = {
        "name": skill.name,
        "description": skill.description,
        "location": _get_skill_path(skill),
        "allowed_tools": " ".join(skill.allowed_tools),
    }
    tags = "".join(f"<{tag}>{escape(text)}</{tag}>" for tag, text in fields.items() if text)
    return f"<skill>{tags}</skill>"
