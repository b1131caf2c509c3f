"""The `_context` that user functions receive."""

from collections.abc import Sequence

from perdure.activities.runtime.context import ActivityContext
from perdure.errors import StepError
from perdure.functions.catalog import FunctionCatalog
from perdure.functions.chatdev import AttachmentStore
from perdure.functions.human_prompt import HumanPrompt
from perdure.functions.isolation import load_isolated_catalog
from perdure.functions.workspace import Workspace
from perdure.graph.registry import Context


def get_workspace(context: ActivityContext) -> Workspace:
    """Return the step's workspace.

    Raises:
        StepError: Its directory is a symbolic link to a path outside the run's workspace.
    """
    root = context.workspace_directory.resolve()
    if not root.is_relative_to(
        context.resources.home.get_workspace_directory(context.metadata.run_config.run_id).resolve()
    ):
        raise StepError(
            f"{context.workspace_directory} is a link that leaves the workspace; remove it"
        )
    return Workspace(root)


async def load_function_catalog(context: ActivityContext) -> FunctionCatalog:
    """Load the built-in functions, and proxies of the project's functions."""
    return await load_isolated_catalog(
        context.functions_directory,
        context.environment,
        context.project_directory,
        context.metadata.run_config.run_id,
    )


def build_function_context(
    context: ActivityContext, answers: Sequence[str] | None = None
) -> Context:
    """Build a new `_context` for one call of a user function.

    Args:
        context: The activity that calls the function.
        answers: A person's answers to this tool call so far. None if the function is not a tool.
    """
    workspace = get_workspace(context)
    return {
        "graph_directory": context.resources.home.get_run_directory(
            context.metadata.run_config.run_id
        ),
        "python_workspace_root": workspace.root,
        "vars": context.secrets.resolve(context.metadata.run_config.vars),
        "attachment_store": AttachmentStore(workspace),
        "human_prompt": HumanPrompt(answers),
        "session_id": context.metadata.run_config.run_id,
        "node_id": context.metadata.node,
        "idempotency_key": context.idempotency_key,
        "environment": dict(context.environment),
        "_activity_context": context,
    }
