"""Skills: instructions in `.agents/skills/<name>/SKILL.md` that an agent loads on demand."""

import re
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BeforeValidator, ConfigDict, ValidationError, ValidationInfo, model_validator

from perdure.core.record import Record
from perdure.core.text import decode_plain_text
from perdure.graph.config.base import Config, NonBlankStr, OneOrMany, get_load_context
from perdure.graph.config.source import YamlMapping

SKILLS_DIRECTORY = Path(".agents/skills")
_MAX_FILE_BYTES = 128 * 1024
_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)


def _split_words(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value or ()


class Skill(Record):
    model_config = ConfigDict(extra="ignore")  # front matter may have any other keys

    name: NonBlankStr
    description: NonBlankStr
    allowed_tools: Annotated[tuple[str, ...], BeforeValidator(_split_words)] = ()
    instructions: str
    """The full text of SKILL.md."""


def _extract_skill_name(value: Any) -> Any:
    return value.get("name") if isinstance(value, dict) else value


SkillName = Annotated[
    NonBlankStr, BeforeValidator(_extract_skill_name, json_schema_input_type=str | dict[str, str])
]


class SkillsConfig(Config):
    """Lets the agent load the skills in the project's `.agents/skills` directory."""

    enabled: bool = False
    allow: OneOrMany[SkillName] = ()
    """Names of the skills that the agent may load. The default is every skill."""

    @model_validator(mode="wrap")
    @classmethod
    def _warn_about_unusable_skills(cls, data: Any, handler: Any, info: ValidationInfo) -> Any:
        skills = handler(data)
        if (load_context := get_load_context(info)) and isinstance(data, YamlMapping):
            for warning in skills.load_skills(load_context.project)[1]:
                load_context.add_warning(data.location, warning)
        return skills

    def load_skills(self, project: Path) -> tuple[list[Skill], list[str]]:
        """Return the allowed skills that are valid, and a warning for each one that is skipped."""
        if not self.enabled:
            return [], []
        available_names = sorted(
            file.parent.name for file in (project / SKILLS_DIRECTORY).glob("*/SKILL.md")
        )
        skills, warnings = [], []
        for name in dict.fromkeys(self.allow or available_names):
            try:
                if name not in available_names:
                    raise ValueError("there is no such file in the project")
                skills.append(_parse_skill(project / SKILLS_DIRECTORY / name / "SKILL.md"))
            except (OSError, ValueError) as error:
                warnings.append(f"the skill {SKILLS_DIRECTORY / name}/SKILL.md is skipped: {error}")
        if not available_names and not self.allow:
            warnings.append(
                f"skills are enabled, but the project has no {SKILLS_DIRECTORY}/*/SKILL.md"
            )
        return skills, warnings


def read_skill_text(file: Path) -> str:
    """Read a file in a skill's directory.

    Raises:
        ValueError: `file` is larger than 128 KiB or is not text.
    """
    if file.stat().st_size > _MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {_MAX_FILE_BYTES // 1024} KiB")
    if (text := decode_plain_text(file.read_bytes())) is None:
        raise ValueError("it is not text; save it as UTF-8")
    return text


def _parse_skill(file: Path) -> Skill:
    text = read_skill_text(file)
    if not (front_matter := _FRONT_MATTER.match(text)):
        raise ValueError("it must start with YAML front matter between two --- lines")
    try:
        fields = yaml.load(front_matter[1], yaml.BaseLoader)
        skill = Skill.model_validate(
            {**fields, "allowed_tools": fields.get("allowed-tools"), "instructions": text}
        )
    except yaml.YAMLError, TypeError, ValidationError:
        raise ValueError("its front matter must be YAML with a name and a description") from None
    if skill.name != file.parent.name:
        raise ValueError(f"its name is '{skill.name}', which must be the folder's name")
    return skill
