"""Farm steps that do not fail under noise: to stop would tell the hub, free of charge, about the photos.

The farm is told on its own screen. On one computer there is no hub to hide it from, and the run stops.
"""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from leafcoop.data.examples import Examples
from leafcoop.federation.round import Round
from leafcoop.sums import Array, Arrays, check_shapes


def zeros_on_failure(inner: Round, one_computer: bool) -> Round:
    """For the unit `farm`."""
    return replace(inner, farm_step=partial(_whole_or_zeros, inner, one_computer))


def skipping_failures(inner: Round, one_computer: bool) -> Round:
    """For the unit `photo`: a file that the step fails on adds nothing."""
    return inner if one_computer else replace(inner, farm_step=partial(_without_failing_files, inner))


def _whole_or_zeros(inner: Round, one_computer: bool, examples: Examples, received: Arrays) -> Arrays:
    """Zeros from a farm with no photos too, since it is the neighbour that the guarantee compares with."""
    zeros = _zeros(inner)
    try:
        result = inner.farm_step(examples, received) if len(examples) else zeros
        upload = {name: np.nan_to_num(result[name], posinf=0, neginf=0) for name in zeros}
        check_shapes(upload, inner.shapes)
    except Exception as error:
        if one_computer:
            raise
        _warn(inner, "adds only noise", error)
        return zeros
    return {**result, **upload}


def _without_failing_files(inner: Round, examples: Examples, received: Arrays) -> Arrays:
    """Zeros for the whole farm would let one file move the upload by as much as all the others."""
    try:
        return _finite_step(inner, examples, received)
    except Exception as error:
        usable = _usable(inner, examples, received)
        _warn(inner, f"leaves out {(~usable).sum():,} of its {len(usable):,} photos", error)
    try:
        return _finite_step(inner, examples[usable], received)
    except Exception as error:
        _warn(inner, "adds only noise", error)
        return _zeros(inner)


def _usable(inner: Round, examples: Examples, received: Arrays) -> Array:
    """Which files the step does not fail on, by bisection."""
    try:
        _finite_step(inner, examples, received)
    except Exception:
        if not (half := len(examples) // 2):
            return np.zeros(len(examples), bool)
    else:
        return np.ones(len(examples), bool)
    return np.concatenate([_usable(inner, part, received) for part in (examples[:half], examples[half:])])


def _finite_step(inner: Round, examples: Examples, received: Arrays) -> Arrays:
    result = inner.farm_step(examples, received)
    upload = {name: result[name] for name in inner.shapes}
    check_shapes(upload, inner.shapes)
    if not all(np.isfinite(array).all() for array in upload.values()):
        raise ValueError("the upload holds values that are not numbers")
    return result


def _zeros(inner: Round) -> Arrays:
    return {name: np.zeros(shape) for name, shape in inner.shapes.items()}


def _warn(inner: Round, what: str, error: Exception) -> None:
    logging.getLogger(__name__).warning("Warning: in '%s' this farm %s: %r", inner.name, what, error)
