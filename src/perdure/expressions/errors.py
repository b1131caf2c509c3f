"""The errors of expressions and templates."""

from perdure.errors import StepError


class ExpressionError(StepError):
    """An expression or template cannot be evaluated."""

    failure_code = "expression_error"


class ExpressionSyntaxError(ExpressionError):
    """An expression or template does not compile. `line` is 1-based, within its source."""

    def __init__(self, detail: str, line: int) -> None:
        super().__init__(f"syntax error in line {line} of its text: {detail}")
        self.detail = detail
        self.line = line
