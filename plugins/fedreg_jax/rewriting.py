"""Tracing a function, and swapping some of its operations for faster ones that mean the same.

This is how a user's Flax model or aggregator gets fedreg's own convolutions and sorting.
"""

import collections
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
from jax.extend import core

from fedreg.protocol import Array, Tree

Equation: TypeAlias = Any
"""One operation of a traced function, with its `primitive`, `params`, `invars` and `outvars`."""


class Swap(NamedTuple):
    """What to compute in place of an equation."""

    function: Callable[..., Array]
    inputs: Sequence[Any]
    """The variables that the function gets."""
    absorbed: Sequence[Equation] = ()
    """Earlier equations whose work it does too."""


class Source:
    """Tells which equation of a traced function computes a variable."""

    def __init__(self, traced: Any) -> None:
        equations = traced.jaxpr.eqns
        used = (variable for each in equations for variable in each.invars)
        self._uses = collections.Counter(map(id, (*used, *traced.jaxpr.outvars)))
        self._equations = {id(out): each for each in equations for out in each.outvars}

    def __call__(self, variable: Any) -> Equation | None:
        """Return it if nothing else uses the variable, so that a swap can absorb it."""
        return self.shared(variable) if self._uses[id(variable)] == 1 else None

    def shared(self, variable: Any) -> Equation | None:
        """Return it in any case."""
        return self._equations.get(id(variable))


Rule: TypeAlias = Callable[[Equation, Source], Swap | None]


def rewritten(function: Callable[..., Tree], *rules: Rule) -> Callable[..., Tree]:
    """Return a function in which the first rule that fits replaces each operation.

    It looks into `jax.jit`, `jax.checkpoint`, loops and branches, but not into custom derivatives.
    """

    def call(*arguments: Any) -> Tree:
        traced, result = jax.make_jaxpr(lambda: function(*arguments), return_shape=True)()
        leaves = core.jaxpr_as_fun(_swapped(traced, rules) or traced)()
        return jax.tree.unflatten(jax.tree.structure(result), leaves)

    call.__name__ = getattr(function, "__name__", "call")
    return call


def stored(x: Tree) -> Tree:
    """Have XLA write an array out. Left alone, it computes an element again for each use."""
    return jax.lax.optimization_barrier(x)


def computes(equation: Equation, function: Callable[[Array], Array]) -> bool:
    """Return whether an equation is a call of `function`, with the same derivative too."""
    arity = len(equation.invars), len(equation.outvars)
    if equation.primitive.name != "custom_jvp_call" or arity != (1, 1):
        return False
    (x,) = equation.invars
    like = jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype)
    blank = jax.make_jaxpr(function)(like)
    alone = equation.replace(invars=blank.jaxpr.invars, outvars=blank.jaxpr.outvars)

    def text(traced: Any) -> str:
        call = core.jaxpr_as_fun(traced)
        return str(jax.make_jaxpr(lambda x: jax.jvp(call, (x,), (x,)))(like))

    return text(_with_equations(blank, [alone])) == text(blank)


class _Call(core.Primitive):
    """Stands in an equation, so that evaluating the equation calls a Python function."""

    def __init__(self, function: Callable[..., Any], multiple_results: bool) -> None:
        super().__init__("call_python")
        self._function, self.multiple_results = function, multiple_results

    def bind(self, *arguments: Any, **_: Any) -> Any:
        return self._function(*arguments)


def _swapped(traced: Any, rules: Sequence[Rule]) -> Any:
    """Return a traced function with the rules applied, or None if none fits."""
    equations, source = traced.jaxpr.eqns, Source(traced)
    changed: dict[int, Equation | None] = {}
    for equation in equations:
        if equation.primitive.name in ("jit", "pjit"):
            if inner := _swapped(equation.params["jaxpr"], rules):
                call = _Call(core.jaxpr_as_fun(inner), multiple_results=True)
                changed[id(equation)] = equation.replace(primitive=call, params={})
        elif equation.primitive.name in ("checkpoint", "remat2"):
            if inner := _swapped(core.ClosedJaxpr(equation.params["jaxpr"], ()), rules):
                how = {name: equation.params[name] for name in ("prevent_cse", "policy")}
                again = jax.checkpoint(core.jaxpr_as_fun(inner), **how)
                changed[id(equation)] = equation.replace(primitive=_Call(again, True), params={})
        elif equation.primitive.name in ("scan", "while", "cond"):
            params = {name: _retraced(value, rules) for name, value in equation.params.items()}
            if any(params[name] is not value for name, value in equation.params.items()):
                changed[id(equation)] = equation.replace(params=params)
        found = (rule(equation, source) for rule in rules)
        if swap := next(filter(None, found), None):
            call = _Call(swap.function, multiple_results=False)
            changed[id(equation)] = equation.replace(primitive=call, params={}, invars=swap.inputs)
            changed |= dict.fromkeys(map(id, swap.absorbed))
    if not changed:
        return None
    return _with_equations(traced, filter(None, (changed.get(id(e), e) for e in equations)))


def _retraced(value: Any, rules: Sequence[Rule]) -> Any:
    """Return a parameter of a loop or a branch, with the rules applied to any function in it."""
    if isinstance(value, tuple):
        new = tuple(_retraced(each, rules) for each in value)
        return new if any(map(operator.is_not, new, value)) else value
    if isinstance(value, core.ClosedJaxpr) and (inner := _swapped(value, rules)):
        return jax.make_jaxpr(core.jaxpr_as_fun(inner))(*value.in_avals)
    return value


def _with_equations(traced: Any, equations: Iterable[Equation]) -> Any:
    return traced.replace(jaxpr=traced.jaxpr.replace(eqns=list(equations)))
