"""Writing a formula as a sum of products, each of a part in t alone and a part without t."""

import ast

from rhoflow.errors import InputError
from rhoflow.fields.formulas import Formula

_ONE = ast.Constant(1)
_MOST_PRODUCTS = 16


def separated(formula: Formula) -> list[tuple[str, str]]:
    """The two parts of each product, as text."""

    def split(node: ast.expr) -> list[tuple[ast.expr, ast.expr]]:
        names = Formula(ast.unparse(node), formula.name).variables
        if "t" not in names or names == {"t"}:
            return [(node, _ONE) if "t" in names else (_ONE, node)]
        match node:
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return [(factor, ast.UnaryOp(sign, rest)) for factor, rest in split(operand)]
            case ast.BinOp(left, ast.Add(), right):
                return split(left) + split(right)
            case ast.BinOp(left, ast.Sub(), right):
                return split(left) + split(ast.UnaryOp(ast.USub(), right))
            case ast.BinOp(left, ast.Mult() | ast.Div() as op, right):
                lefts, rights = split(left), split(right)
                is_few = len(lefts) * len(rights) <= _MOST_PRODUCTS
                if is_few and (isinstance(op, ast.Mult) or len(rights) == 1):
                    return [
                        (_joined(a, op, c), _joined(b, op, d)) for a, b in lefts for c, d in rights
                    ]
        raise refusal

    refusal = InputError(
        f"{formula.name} = {formula.text[:70]!r} may depend on t only through the coefficients of "
        "a few terms, as in (1 + t)*r**2 - log(r)"
    )
    try:
        return [(ast.unparse(factor), ast.unparse(rest)) for factor, rest in split(formula.tree)]
    except RecursionError:
        raise refusal from None


def _joined(left: ast.expr, op: ast.operator, right: ast.expr) -> ast.expr:
    return left if right is _ONE else ast.BinOp(left, op, right)
